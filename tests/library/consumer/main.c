/* Both C and C++. Prints how many spans were counted. */
#include <stdio.h>
#include <whylate.h>

/* The library has a function of this name inside it. */
int checksum(void);
int checksum(void)
{
    return 0;
}

int main(void)
{
    struct whylate_stats stats = WHYLATE_STATS_INIT;
    whylate_phase *phase = whylate_phase_get("phase");
    uint64_t start = whylate_begin();
    whylate_end(phase, start);
    {
        WHYLATE_SCOPE(phase);
        WHYLATE_SCOPE(phase);
    }
    whylate_phase_stats(phase, &stats);
    printf("%d\n", (int)stats.count);
    return checksum();
}
