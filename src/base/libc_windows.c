#include "base/libc_windows.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include "base/util.h"

#undef strerror

static FILE *open_stream(const char *path, int flags, const char *mode)
{
    int fd = _open(path, flags | _O_BINARY | _O_NOINHERIT, _S_IREAD | _S_IWRITE);
    FILE *file = fd >= 0 ? _fdopen(fd, mode) : NULL;
    if (fd >= 0 && !file)
        _close(fd);
    return file;
}

FILE *libc_fopen(const char *path, const char *mode)
{
    bool updates = strchr(mode, '+') != NULL;
    int flags = updates ? _O_RDWR : mode[0] == 'r' ? _O_RDONLY : _O_WRONLY;
    if (mode[0] == 'a')
        flags |= _O_CREAT | _O_APPEND;
    else if (mode[0] == 'w')
        flags |= _O_CREAT | (strchr(mode, 'x') ? _O_EXCL : _O_TRUNC);
    return open_stream(path, flags, (char[]){mode[0], 'b', updates ? '+' : '\0', '\0'});
}

int libc_fseek(FILE *file, long long offset, int origin)
{
    if (GetFileType((HANDLE)_get_osfhandle(_fileno(file))) == FILE_TYPE_DISK)
        return _fseeki64(file, offset, origin);
    errno = ESPIPE;
    return -1;
}

FILE *libc_tmpfile(void)
{
    char directory[MAX_PATH + 1], path[MAX_PATH + 1];
    if (GetTempPathA(sizeof(directory), directory) && GetTempFileNameA(directory, "why", 0, path))
        return open_stream(path, _O_RDWR | _O_TEMPORARY, "wb+");
    errno = EACCES;
    return NULL;
}

const char *libc_strerror(int number)
{
    static const struct {
        int number;
        const char *text;
    } known[] = {
        {EADDRINUSE, "Address already in use"},
        {EADDRNOTAVAIL, "Cannot assign requested address"},
        {EAFNOSUPPORT, "Address family not supported"},
        {ECANCELED, "Operation canceled"},
        {ECONNABORTED, "Connection aborted"},
        {ECONNREFUSED, "Connection refused"},
        {ECONNRESET, "Connection reset by peer"},
        {EHOSTUNREACH, "No route to host"},
        {EMSGSIZE, "Message too long"},
        {ENETDOWN, "Network is down"},
        {ENETUNREACH, "Network is unreachable"},
        {ENOBUFS, "No buffer space available"},
        {ENOTCONN, "Not connected"},
        {ENOTSUP, "Operation not supported"},
        {EPROTO, "Protocol error"},
        {ETIMEDOUT, "Connection timed out"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(known); i++)
        if (known[i].number == number)
            return known[i].text;
    return strerror(number);
}
