// What Linux says about this host's processors and memory, and this process.
#pragma once

#include <stddef.h>

// An environment variable; NULL if it is unset or empty.
const char *system_variable(const char *name);

void system_processor_name(char *name, size_t capacity);

// The nominal clock rate; 2 GHz where Linux does not say.
double system_processor_hertz(void);

// How many hardware threads share the core that logical processor `cpu` belongs to.
int system_threads_on_core(int cpu);

// The processors' worth of time that the control groups allow; infinite if they set no limit.
double system_processor_quota(void);

// Memory that could still be used without swapping, within the control groups' limits.
size_t system_available_bytes(void);

// The most memory that this process has held.
size_t system_peak_resident_bytes(void);
