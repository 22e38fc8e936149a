#include "device/system.h"

#include "base/numbers.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// What follows `key` and its separator on the first line that starts with it.
static bool read_field(const char *path, const char *key, char *value, size_t capacity) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[512];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    if (found) {
        const char *rest = line + strlen(key);
        rest += strspn(rest, " \t:");
        snprintf(value, capacity, "%.*s", (int)strcspn(rest, "\n"), rest);
    }
    return found;
}

static double read_number(const char *path, const char *key, double otherwise) {
    char value[64], *end;
    if (!read_field(path, key, value, sizeof value))
        return otherwise;
    double number = strtod(value, &end);
    return end == value ? otherwise : number;
}

void system_processor_name(char *name, size_t capacity) {
    if (!read_field("/proc/cpuinfo", "model name", name, capacity))
        snprintf(name, capacity, "CPU");
}

double system_processor_hertz(void) {
    return 1e6 * read_number("/proc/cpuinfo", "cpu MHz", 2000);
}

int system_threads_on_core(int cpu) {
    char path[96], mask[512];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings", cpu);
    int count = 0;
    if (read_field(path, "", mask, sizeof mask))
        for (char *next = mask; *next; next += *next != '\0')
            count += __builtin_popcountl(strtoul(next, &next, 16));
    return MAX(count, 1);
}

double system_processor_quota(void) {
    char limits[64], *rest;
    if (!read_field("/sys/fs/cgroup/cpu.max", "", limits, sizeof limits))
        return INFINITY;
    double allowed = strtod(limits, &rest), period = strtod(rest, NULL);
    return allowed > 0 && period > 0 ? allowed / period : INFINITY;
}

size_t system_available_bytes(void) {
    double host = 1024 * read_number("/proc/meminfo", "MemAvailable", INFINITY);
    // The container's file cache gives way, so only its anonymous memory counts as used.
    double container = read_number("/sys/fs/cgroup/memory.max", "", INFINITY) -
                       read_number("/sys/fs/cgroup/memory.stat", "anon ", 0);
    double available = fmax(fmin(host, container), 0);
    return isfinite(available) ? (size_t)available : SIZE_MAX;
}

size_t system_peak_resident_bytes(void) {
    return 1024 * (size_t)read_number("/proc/self/status", "VmHWM", 0);
}
