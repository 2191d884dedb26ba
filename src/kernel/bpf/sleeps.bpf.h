/* SPDX-License-Identifier: GPL-2.0-only */
/* The call that a thread sleeps in, its file, and how it is woken. No hook sees every call. */
#pragma once

#include "kernel/bpf/events.bpf.h"

#define CALL_NUMBERS 512
#define FUTEX_PRIVATE 128
#define TASK_INTERRUPTIBLE 1
#define TASK_WAKEKILL 0x100
#define TIMER_SOFTIRQ 1
#define HRTIMER_SOFTIRQ 8
#define FILE_TYPE 0170000
#define FILE_IS_PIPE 0010000
#define FILE_IS_SOCKET 0140000

/* A call that this architecture lacks gets a place that no number leads to. */
#define CALL_PLACE(name, number) [(number) < 0 ? CALL_NUMBERS + SYSCALL_##name : (number)]
#ifdef WHYLATE_BPF_ARM64
#define BY_NUMBER(name, sort, x86, arm64) CALL_PLACE(name, arm64) = SYSCALL_##name,
#else
#define BY_NUMBER(name, sort, x86, arm64) CALL_PLACE(name, x86) = SYSCALL_##name,
#endif
static const uint8_t calls_by_number[CALL_NUMBERS + SYSCALL_COUNT] = {SYSTEM_CALLS(BY_NUMBER)};

struct current_call {
    uint64_t arguments[3], sp;
    uint8_t call; /* enum system_call */
};

INLINE uint8_t call_of_number(int64_t number)
{
    if (number < 0)
        return SYSCALL_NONE;
    uint8_t call = number < CALL_NUMBERS ? calls_by_number[number & (CALL_NUMBERS - 1)] : 0;
    return call ? call : SYSCALL_UNLISTED;
}

/* From the registers that it entered the kernel with. A 32-bit program has other numbers. */
#ifdef WHYLATE_BPF_ARM64
INLINE struct current_call current_call(void)
{
    static const uint64_t mode_32_bit = 0x10;
    if (!config.has_task_regs)
        return (struct current_call){0};
    struct pt_regs___arm64 *saved = user_registers();
    if (BPF_CORE_READ(saved, pstate) & mode_32_bit)
        return (struct current_call){0};
    return (struct current_call){{BPF_CORE_READ(saved, orig_x0), BPF_CORE_READ(saved, regs[1]),
                                  BPF_CORE_READ(saved, regs[2])},
                                 BPF_CORE_READ(saved, sp),
                                 call_of_number(BPF_CORE_READ(saved, syscallno))};
}
#else
INLINE struct current_call current_call(void)
{
    static const uint8_t user_64_bit = 0x33;
    static const uint32_t kernel_stack_bytes = 16384;
    /* The end of pt_regs, which ptrace has made fixed. */
    struct {
        uint64_t dx, si, di, orig_ax, ip, cs, flags, sp, ss;
    } saved;
    /* Before Linux 5.15 they are sought atop the usual stack, and `cs` shows if they are there. */
    char *end = config.has_task_regs
                    ? (char *)user_registers() + bpf_core_type_size(struct pt_regs___x86)
                    : (char *)BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), stack) +
                          kernel_stack_bytes;
    if (bpf_probe_read_kernel(&saved, sizeof(saved), end - sizeof(saved)) ||
        (uint8_t)saved.cs != user_64_bit)
        return (struct current_call){0};
    return (struct current_call){
        {saved.di, saved.si, saved.dx}, saved.sp, call_of_number((int64_t)saved.orig_ax)};
}
#endif

/* One of the current task's; or NULL. */
INLINE struct file *file_of(uint32_t descriptor)
{
    uint64_t count, files;
    /* Every read that is copied asks, and recent kernels can answer with fewer calls. */
    if (config.has_task_regs) {
        struct fdtable *table = bpf_get_current_task_btf()->files->fdt;
        count = table->max_fds;
        files = as_number(table->fd);
    } else {
        struct task_struct *task = (struct task_struct *)bpf_get_current_task();
        struct fdtable *table = BPF_CORE_READ(task, files, fdt);
        count = BPF_CORE_READ(table, max_fds);
        files = (uint64_t)BPF_CORE_READ(table, fd);
    }
    struct file *file = 0;
    if (descriptor < count)
        bpf_probe_read_kernel(&file, sizeof(file), (struct file **)files + descriptor);
    return file;
}

static __attribute__((noinline)) void
emit_sleep(struct trace_cpu *cpu, const struct trace_switch *event, uint32_t state, int descriptor)
{
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    EVENT(struct trace_sleep, sleep, event->header.time_ns, TRACE_SLEEP, event->header.tid);
    sleep.call = event->call;
    sleep.header.flags = (BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait) ? SLEEP_FOR_IO : 0) |
                         ((state & TASK_WAKEKILL) ? SLEEP_KILLABLE : 0);
    struct file *file = descriptor < 0 ? 0 : file_of(descriptor);
    uint32_t type = BPF_CORE_READ(file, f_inode, i_mode) & FILE_TYPE;
    if (type && type != FILE_IS_PIPE && type != FILE_IS_SOCKET) {
        bpf_probe_read_kernel_str(sleep.file, sizeof(sleep.file),
                                  BPF_CORE_READ(file, f_path.dentry, d_name.name));
        struct super_block *volume = BPF_CORE_READ(file, f_inode, i_sb);
        bpf_core_read_str(sleep.device, sizeof(sleep.device), &volume->s_id);
    }
    emit(cpu, &sleep.header, sizeof(sleep));
}

/* For the current thread, which is leaving its CPU in that state. */
INLINE void describe_sleep(struct trace_cpu *cpu, struct trace_switch *event, uint32_t state)
{
    /* One that a signal or a debugger has stopped is not waiting in its call. */
    if (!(state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE)))
        return;
    struct current_call in = current_call();
    enum call_sort sort = call_sort(in.call);
    uint64_t owner = sort != SORT_FUTEX ? in.sp : (in.arguments[1] & FUTEX_PRIVATE) * event->pid;
    event->call = in.call;
    event->site = ((in.arguments[0] ^ owner << 24) * 0x9e3779b97f4a7c15ULL) >> 32;
    if (state & TASK_UNINTERRUPTIBLE)
        emit_sleep(cpu, event, state,
                   sort >= SORT_READS && sort <= SORT_ALTERS ? (int)in.arguments[0] : -1);
}

INLINE enum wake_means means_of_file(const struct current_call *in)
{
    static const uint64_t eventfd = 0x6466746e6576655b; /* "[eventfd" */
    struct file *file = file_of(in->arguments[0]);
    uint32_t type = BPF_CORE_READ(file, f_inode, i_mode) & FILE_TYPE;
    if (type == FILE_IS_SOCKET)
        return WOKEN_BY_SOCKET;
    if (type == FILE_IS_PIPE)
        return in->call == SYSCALL_write && in->arguments[2] == 1 ? WOKEN_BY_PIPE_BYTE
                                                                  : WOKEN_BY_PIPE;
    uint64_t name = 0;
    bpf_probe_read_kernel(&name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
    return name == eventfd ? WOKEN_BY_EVENTFD : WOKEN_BY_THREAD;
}

INLINE enum wake_means unless_child(enum wake_means means, int process)
{
    struct task_struct *waker = (struct task_struct *)bpf_get_current_task();
    return BPF_CORE_READ(waker, real_parent, tgid) == process ? WOKEN_BY_CHILD : means;
}

/* What the current task does to wake a thread of `process`. */
static __attribute__((noinline)) enum wake_means means_of_waker(int process, bool is_holding)
{
    struct task_struct *waker = (struct task_struct *)bpf_get_current_task();
    uint32_t flags = BPF_CORE_READ(waker, flags);
    if (flags & PF_KTHREAD)
        return WOKEN_SOMEHOW;
    struct current_call in = current_call();
    enum call_sort sort = call_sort(in.call);
    if ((flags & PF_EXITING) || sort == SORT_EXECS)
        return unless_child(WOKEN_BY_UNLOCK, process);
    if (sort == SORT_FUTEX || sort == SORT_LOCKS)
        return WOKEN_BY_UNLOCK;
    if (sort == SORT_CLOSES)
        return unless_child(WOKEN_BY_CLOSE, process);
    if (sort == SORT_SIGNALS)
        return WOKEN_BY_SIGNAL;
    if (in.call == SYSCALL_sendto || in.call == SYSCALL_sendmsg)
        return WOKEN_BY_SOCKET;
    /* Files cost more to look at, and waking an idle sibling is common and says nothing. */
    bool matters = is_holding || (int)(bpf_get_current_pid_tgid() >> 32) != process;
    return matters && (sort == SORT_READS || sort == SORT_WRITES) ? means_of_file(&in)
                                                                  : WOKEN_BY_THREAD;
}

INLINE enum wake_means means_of_wake(const struct trace_cpu *cpu, struct task_struct *task,
                                     struct ids ids)
{
    if (cpu->irq_entered_ns)
        return cpu->timer_due_ns ? WOKEN_BY_TIMER : WOKEN_SOMEHOW;
    if (cpu->softirq_entered_ns)
        return cpu->softirq_vector == TIMER_SOFTIRQ || cpu->softirq_vector == HRTIMER_SOFTIRQ
                   ? WOKEN_BY_TIMER
                   : WOKEN_SOMEHOW;
    bool is_holding = task_has(ids.tid, TASK_HOLDING);
    enum wake_means means = means_of_waker(task->tgid, is_holding);
    /* A child's output can come through a pair of sockets. */
    return means == WOKEN_BY_SOCKET && is_holding ? unless_child(means, task->tgid) : means;
}
