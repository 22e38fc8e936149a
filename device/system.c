#include "device/system.h"

#include "base/numbers.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CGROUPS "/sys/fs/cgroup"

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

const char *system_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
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

static double group_number(const char *group, const char *file, const char *key, double otherwise) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", group, file);
    return read_number(path, key, otherwise);
}

// The least `room` of this process's control group and those above it, since Slurm and systemd set
// limits at any level. A container sees only the lower end of the path, at the top of the mount.
static double least_room(const char *controller, double (*room)(const char *group)) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    double least = INFINITY;
    for (char line[PATH_MAX], group[PATH_MAX]; file && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (!path || (*controllers && !strstr(controllers, controller))) // version 2 names none
            continue;
        snprintf(group, sizeof group, CGROUPS "/%s%s", controllers, path);
        for (; strlen(group) >= strlen(CGROUPS); *strrchr(group, '/') = '\0')
            least = fmin(least, room(group));
    }
    if (file)
        fclose(file);
    return least;
}

static double processor_room(const char *group) {
    char path[PATH_MAX + 32], limits[64], *rest;
    double allowed = group_number(group, "cpu.cfs_quota_us", "", 0);
    double period = group_number(group, "cpu.cfs_period_us", "", 0);
    snprintf(path, sizeof path, "%s/cpu.max", group);
    if (read_field(path, "", limits, sizeof limits)) {
        allowed = strtod(limits, &rest);
        period = strtod(rest, NULL);
    }
    return allowed > 0 && period > 0 ? allowed / period : INFINITY;
}

double system_processor_quota(void) {
    return least_room("cpu", processor_room);
}

// The file cache gives way, so only anonymous and shared memory count as used.
static double memory_room(const char *group) {
    double version_2 = group_number(group, "memory.max", "", INFINITY);
    double version_1 = group_number(group, "memory.limit_in_bytes", "", INFINITY);
    return fmin(version_2 - group_number(group, "memory.stat", "anon ", 0) -
                    group_number(group, "memory.stat", "shmem ", 0),
                version_1 - group_number(group, "memory.stat", "total_rss ", 0) -
                    group_number(group, "memory.stat", "total_shmem ", 0));
}

size_t system_available_bytes(void) {
    double host = 1024 * read_number("/proc/meminfo", "MemAvailable", INFINITY);
    double available = fmax(fmin(host, least_room("memory", memory_room)), 0);
    return isfinite(available) ? (size_t)available : SIZE_MAX;
}

size_t system_peak_resident_bytes(void) {
    return 1024 * (size_t)read_number("/proc/self/status", "VmHWM", 0);
}
