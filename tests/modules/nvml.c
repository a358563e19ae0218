/* A stand-in for NVML with two cards, of which the second does not tell its power. Before them it
 * counts one that belongs to another job. */
#include <stdio.h>

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4 };

#pragma GCC visibility push(default)

static unsigned cards[] = {0, 1};

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *out)
{
    *out = 3;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **out)
{
    if (index == 0 || index > 2)
        return index ? INVALID_ARGUMENT : NO_PERMISSION;
    *out = &cards[index - 1];
    return 0;
}

int nvmlDeviceGetUUID(const unsigned *card, char *out, unsigned size)
{
    snprintf(out, size, "GPU-%u", *card);
    return 0;
}

int nvmlDeviceGetName(const unsigned *card, char *out, unsigned size)
{
    snprintf(out, size, "Card %c", 'A' + *card);
    return 0;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size)
{
    snprintf(out, size, "1.2.3");
    return 0;
}

int nvmlDeviceGetUtilizationRates(const unsigned *card, unsigned *gpu_and_memory)
{
    gpu_and_memory[0] = 25 + *card;
    gpu_and_memory[1] = 99;
    return 0;
}

int nvmlDeviceGetMemoryInfo(const unsigned *card, unsigned long long *total_free_used)
{
    total_free_used[0] = 80000000000;
    total_free_used[2] = 1500000000 + *card;
    total_free_used[1] = total_free_used[0] - total_free_used[2];
    return 0;
}

int nvmlDeviceGetPowerUsage(const unsigned *card, unsigned *milliwatts)
{
    *milliwatts = 123400;
    return *card ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetEnforcedPowerLimit(const unsigned *card, unsigned *milliwatts)
{
    *milliwatts = 700000;
    return *card ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetTotalEnergyConsumption(const unsigned *card, unsigned long long *millijoules)
{
    *millijoules = 5000 + *card;
    return 0;
}
