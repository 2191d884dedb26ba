#include "sources/trace/child.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRACE_MILLISECONDS 500

static void run_command(int channel, char **command)
{
    /* Ignored signals would stay ignored in the command. */
    static const int changed[] = {SIGPIPE, SIGXFSZ, SIGINT, SIGTERM};
    for (size_t i = 0; i < ARRAY_SIZE(changed); i++)
        signal(changed[i], SIG_DFL);
    char go;
    if (read(channel, &go, 1) == 1) {
        execvp(command[0], command);
        int failure = errno;
        send(channel, &failure, sizeof(failure), MSG_NOSIGNAL);
    }
    _exit(127);
}

int child_fork(struct child *child, char **command, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(err, -EMFILE, "cannot start %s: no descriptors are left; raise ulimit -n",
                    command[0]);
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        run_command(ends[1], command);
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return fail(err, -EAGAIN, "cannot start %s: no process can be made; raise ulimit -u",
                    command[0]);
    }
    *child = (struct child){.pid = (uint32_t)pid, .name = command[0], .channel = ends[0]};
    return 0;
}

int child_release(struct child *child, struct error *err)
{
    int failure = 0;
    send(child->channel, "", 1, MSG_NOSIGNAL);
    /* A successful exec closes the other end. */
    while (read(child->channel, &failure, sizeof(failure)) < 0 && errno == EINTR)
        continue;
    if (!failure)
        return 0;
    return fail(err, -failure, "cannot run %s: %s; check its name and PATH", child->name,
                strerror(failure));
}

bool child_has_ended(struct child *child)
{
    if (child->pid && !child->ended)
        child->ended = waitpid((pid_t)child->pid, &child->status, WNOHANG) != 0;
    return child->ended;
}

bool child_stop(struct child *child)
{
    if (!child->pid)
        return false;
    close(child->channel);
    if (child_has_ended(child))
        return false;
    kill((pid_t)child->pid, SIGTERM);
    for (int waited = 0; waited < GRACE_MILLISECONDS && !child_has_ended(child); waited += 5)
        poll(NULL, 0, 5);
    if (!child->ended) {
        kill((pid_t)child->pid, SIGKILL);
        waitpid((pid_t)child->pid, &child->status, 0);
        child->ended = true;
    }
    return true;
}
