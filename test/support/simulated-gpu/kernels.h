// What the simulated libcuda exports beside CUDA's own functions, for tests that bring their own kernels.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

// Queues `kernel(argument)`. A graph may run it many times, and `drop(argument)` follows the last.
int simulatedLaunch(void* stream, void (*kernel)(void*), void* argument, void (*drop)(void*));
// For a kernel: the host memory behind a range of device memory. Null means an illegal address, which is sticky.
void* simulatedAccess(const void* address, size_t bytes);
// For a kernel: ends it with an illegal address.
void simulatedFault();
// It is atomic, and lives as long as the process.
int64_t* simulatedCounter(const char* name);
}
