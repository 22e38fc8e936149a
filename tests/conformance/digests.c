#include "tests/conformance/digests.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool digests_read(const char *test, Digests *digests, Error *error) {
    FILE *file = fopen(DIGESTS_PATH, "re");
    if (!file)
        return BROKEN(error, "cannot read " DIGESTS_PATH ": %s", strerror(errno));
    char line[256], *next = line + strlen(test);
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, test, strlen(test)) == 0 && *next == ' ';
    fclose(file);
    if (!found)
        return MISMATCH(error, "no digest is stored; run `cmake --build build --target digests`");
    digests->small = strtoull(next, &next, 16);
    digests->large = strtoull(next, &next, 16);
    return true;
}

bool digests_write(const char *const *tests, const Digests *digests, size_t count, Error *error) {
    FILE *file = fopen(DIGESTS_PATH, "we");
    if (!file)
        return BROKEN(error, "cannot write " DIGESTS_PATH ": %s", strerror(errno));
    fputs("# Each test, and the digests of its small and its large cases. Written on x86 by\n"
          "# `cmake --build build --target digests`.\n",
          file);
    for (size_t i = 0; i < count; i++)
        fprintf(file, "%s " DIGEST_FORMAT " " DIGEST_FORMAT "\n", tests[i], digests[i].small,
                digests[i].large);
    return fclose(file) == 0 || BROKEN(error, "cannot write " DIGESTS_PATH ": %s", strerror(errno));
}
