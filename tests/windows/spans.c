/* Makes 100 spans on each of 40 threads in turn, then one slow span, and ends without a flush. */
#include <stdio.h>
#include <whylate.h>
#include <windows.h>

#define THREADS 40
#define SPANS 100
#define SLOW_MS 30

/* The library has a function of this name inside it. */
int checksum(void);
int checksum(void)
{
    return 0;
}

static DWORD WINAPI work(void *phase)
{
    for (int i = 0; i < SPANS; i++) {
        uint64_t start = whylate_begin();
        whylate_end(phase, start);
    }
    return 0;
}

int main(void)
{
    whylate_phase *brief = whylate_phase_get("brief"), *slow = whylate_phase_get("slow");
    for (int i = 0; i < THREADS; i++) {
        HANDLE thread = CreateThread(NULL, 0, work, brief, 0, NULL);
        WaitForSingleObject(thread, INFINITE);
        CloseHandle(thread);
    }
    uint64_t start = whylate_begin();
    Sleep(SLOW_MS);
    whylate_end(slow, start);

    struct whylate_stats stats = WHYLATE_STATS_INIT;
    whylate_phase_stats(brief, &stats);
    printf("%d\n", (int)stats.count);
    return checksum();
}
