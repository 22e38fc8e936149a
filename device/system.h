// What Linux says about this host's processors and memory.
#pragma once

#include <stddef.h>

void system_processor_name(char *name, size_t capacity);

// The nominal clock rate; 2 GHz where Linux does not say.
double system_processor_hertz(void);

// How many hardware threads share the core that logical processor `cpu` belongs to.
int system_threads_on_core(int cpu);

// The processors' worth of time that the container allows; infinite if it sets no limit.
double system_processor_quota(void);

// Memory that could still be used without swapping, within the container's limit.
size_t system_available_bytes(void);

// The most memory that this process has held.
size_t system_peak_resident_bytes(void);
