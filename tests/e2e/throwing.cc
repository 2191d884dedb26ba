// Of 100 calls of parse(), every tenth throws. relay() ends in a jump, and twice() calls nothing.
#include <stdexcept>
#include <string>
#include <unistd.h>

#define KEPT extern "C" __attribute__((noinline, used))

KEPT long parse(int number)
{
    std::string text(100 + number, 'x');
    if (number % 10 == 3)
        throw std::runtime_error(text);
    if (number % 2)
        return write(-1, text.data(), text.size());
    return getppid() + text[number];
}

KEPT long relay(int number)
{
    return parse(number);
}

KEPT int twice(int number)
{
    return 2 * number;
}

int main()
{
    char go;
    int caught = 0;
    if (read(STDIN_FILENO, &go, 1) < 0)
        return 1;
    for (int i = 0; i < 100; i++) {
        try {
            relay(twice(i) / 2);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    return caught != 10;
}
