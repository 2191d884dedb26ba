/*
 * Runs a command and prints its peak resident memory in KiB. A child of Python would count
 * Python's own peak, which is the larger.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

int main(int argc, char **argv)
{
    if (argc < 2)
        usage("COMMAND...");
    pid_t child = must(fork(), "fork");
    if (child == 0) {
        dup2(must(open("/dev/null", O_WRONLY), "open /dev/null"), STDOUT_FILENO);
        must(execvp(argv[1], argv + 1), "run the command");
    }
    int status;
    struct rusage used;
    must(wait4(child, &status, 0, &used), "wait");
    printf("%ld\n", used.ru_maxrss);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
