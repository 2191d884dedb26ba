/* A program that knows nothing of whylate: 300 calls of decode(), each hundredth of them asleep. */
#include <time.h>
#include <unistd.h>

int decode(int number);
int descend(int depth);

__attribute__((noinline)) int decode(int number)
{
    if (number % 100 == 99)
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    return number;
}

/* NOLINTNEXTLINE(misc-no-recursion): nested spans are what it is for. */
__attribute__((noinline)) int descend(int depth)
{
    return depth ? descend(depth - 1) + 1 : 0;
}

int main(void)
{
    char go;
    if (read(STDIN_FILENO, &go, 1) < 0)
        return 1;
    for (int i = 0; i < 300; i++)
        decode(i);
    getppid();
    return descend(9) != 9;
}
