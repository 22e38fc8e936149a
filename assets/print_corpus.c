// print_corpus COUNT: the first stories of the built-in corpus, one a line.
#include "train/corpus.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    char *end = NULL;
    long long count = argc == 2 ? strtoll(argv[1], &end, 10) : 0;
    if (count <= 0 || *end) {
        fputs("usage: print_corpus COUNT\n", stderr);
        return STATUS_BAD_INPUT;
    }
    Buffer story = {0};
    bool printed = true;
    for (long long index = 0; index < count && printed; index++) {
        buffer_clear(&story);
        corpus_document((uint64_t)index, &story);
        printed = !story.out_of_memory && puts(buffer_text(&story).data) >= 0;
    }
    buffer_free(&story);
    return printed && fflush(stdout) == 0 ? STATUS_OK : STATUS_BROKEN;
}
