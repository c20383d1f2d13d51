// A stand-in for NVML. Its readings are constants in NVML's units, but for the energy, which grows with each.

#include <cstring>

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
int nvmlDeviceGetMemoryInfo_v2(long, Memory* memory) { return memory->total = 80ull << 30, memory->used = 1 << 30, 0; }
// The second GPU has no power meter.
int nvmlDeviceGetPowerUsage(long device, unsigned* milliwatts) { return *milliwatts = 70500, device == 2 ? NOT_SUPPORTED : 0; }
int nvmlDeviceGetPowerManagementLimit(long, unsigned* milliwatts) { return *milliwatts = 700000, 0; }
int nvmlDeviceGetTotalEnergyConsumption(long device, unsigned long long* millijoules) {
  static unsigned long long totals[3] = {0, 9000000, 9000000};
  return *millijoules = totals[device] += 1500, 0;
}
}
