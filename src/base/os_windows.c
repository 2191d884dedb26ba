/* The part of os.h that the library needs too. See also process_windows.c. */
#include "base/os.h"

#include <io.h>
#include <process.h>
#include <windows.h>

/* CPUs are numbered within the process's processor group. */
#define GROUP_CPUS ((int)sizeof(DWORD_PTR) * 8)

_Static_assert(sizeof(lock_handle) == sizeof(SRWLOCK), "a lock must hold an SRWLOCK");

bool os_cpu_usable(int cpu)
{
    DWORD_PTR allowed, all;
    return cpu < GROUP_CPUS && GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) &&
           (allowed >> cpu & 1);
}

void cpu_list_allowed(struct cpu_list *list)
{
    list->count = 0;
    for (int cpu = 0; cpu < GROUP_CPUS; cpu++)
        if (os_cpu_usable(cpu))
            list->cpus[list->count++] = (uint16_t)cpu;
}

int os_current_cpu(void)
{
    return (int)GetCurrentProcessorNumber();
}

struct errand {
    void *(*run)(void *);
    void *argument;
};

static unsigned __stdcall run_errand(void *argument)
{
    struct errand errand = *(struct errand *)argument;
    free(argument);
    if (errand.run)
        errand.run(errand.argument);
    return 0;
}

static int fail_pin(int cpu, struct error *err)
{
    return fail(err, -EINVAL, "cannot pin a thread to CPU %d; choose another", cpu);
}

int thread_start(struct thread *thread, const char *name, int cpu, void *(*run)(void *),
                 void *argument, struct error *err)
{
    (void)name;
    struct errand *errand = malloc(sizeof(*errand));
    if (!errand)
        return fail_memory(err);
    thread->handle = (HANDLE)_beginthreadex(NULL, 0, run_errand, errand, CREATE_SUSPENDED, NULL);
    if (!thread->handle) {
        int code = last_error();
        free(errand);
        return fail(err, code, "cannot start a thread: %s; use fewer", strerror(-code));
    }
    bool placed = cpu < 0 || SetThreadAffinityMask(thread->handle, (DWORD_PTR)1 << cpu);
    *errand = (struct errand){placed ? run : NULL, argument};
    thread->started = true;
    ResumeThread(thread->handle);
    if (placed)
        return 0;
    thread_join(thread);
    return fail_pin(cpu, err);
}

void thread_join(struct thread *thread)
{
    if (thread->started) {
        WaitForSingleObject(thread->handle, INFINITE);
        CloseHandle(thread->handle);
    }
    thread->started = false;
}

/* The caller goes there itself: waiting for a new thread would deadlock while a DLL is loading. */
int os_run_on_cpu(const char *name, int cpu, void *(*run)(void *), void *argument,
                  struct error *err)
{
    (void)name;
    DWORD_PTR before = SetThreadAffinityMask(GetCurrentThread(), (DWORD_PTR)1 << cpu);
    if (!before)
        return fail_pin(cpu, err);
    run(argument);
    SetThreadAffinityMask(GetCurrentThread(), before);
    return 0;
}

void lock_init(struct lock *lock)
{
    InitializeSRWLock((SRWLOCK *)&lock->handle);
}

void lock_take(struct lock *lock)
{
    AcquireSRWLockExclusive((SRWLOCK *)&lock->handle);
}

void lock_release(struct lock *lock)
{
    ReleaseSRWLockExclusive((SRWLOCK *)&lock->handle);
}

uint32_t os_thread_id(void)
{
    return GetCurrentThreadId();
}

uint32_t os_process_id(void)
{
    return GetCurrentProcessId();
}

void *os_pages_new(size_t size)
{
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void os_pages_retire(void *pages, size_t size)
{
    VirtualFree(pages, size, MEM_DECOMMIT);
    VirtualAlloc(pages, size, MEM_COMMIT, PAGE_READONLY);
}

void os_pages_free(void *pages, size_t size)
{
    (void)size;
    VirtualFree(pages, 0, MEM_RELEASE);
}

uint64_t os_random(void)
{
    unsigned high = 0, low = 0;
    rand_s(&high);
    rand_s(&low);
    return (uint64_t)high << 32 | low;
}

/* Windows has no /proc or /sys. */
bool os_read_text(const char *path, char *text, size_t capacity)
{
    (void)path;
    (void)capacity;
    text[0] = '\0';
    return false;
}

bool os_is_terminal(FILE *stream)
{
    DWORD mode;
    return GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &mode) &&
           (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}
