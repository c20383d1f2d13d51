// libnvidia-ml. Memory is as this process has allocated it, and the energy grows with each reading. The rest are
// constants, in NVML's units.

#include <cstring>

#include "device.h"

struct Memory {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByUUID(const char* uuid, long* device) {
  *device = std::strcmp(uuid, "GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0") == 0   ? 1
            : std::strcmp(uuid, "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1") == 0 ? 2
                                                                                 : 0;
  return *device ? 0 : NOT_FOUND;
}
int nvmlDeviceGetUtilizationRates(long device, unsigned* percent) { return *percent = 25 * device, 0; }
int nvmlDeviceGetMemoryInfo_v2(long device, Memory* memory) {
  return simulated::entry([&] { memory->total = simulated::total_bytes(), memory->used = simulated::gpu(device - 1).used_bytes; });
}
// The second GPU has no power meter.
int nvmlDeviceGetPowerUsage(long device, unsigned* milliwatts) { return *milliwatts = 70500, device == 2 ? NOT_SUPPORTED : 0; }
int nvmlDeviceGetPowerManagementLimit(long, unsigned* milliwatts) { return *milliwatts = 700000, 0; }
int nvmlDeviceGetTotalEnergyConsumption(long device, unsigned long long* millijoules) {
  static unsigned long long totals[3] = {0, 9000000, 9000000};
  return *millijoules = totals[device] += 1500, 0;
}
}
