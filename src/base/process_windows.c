/* Input, output, Ctrl-C and bells: the part of os.h that only the command needs. */
#include "base/os.h"

#include <fcntl.h>
#include <io.h>
#include <winsock2.h>

#include <timeapi.h>

#include "base/stop.h"

/* As many as a poller can watch, less room for its own. */
#define SOCKETS_MAX 32000
#define STOP_CHECK_MS 50
#define EXIT_INTERRUPTED 130
/* Windows ends a process as soon as the handler for a closing console returns. */
#define CLOSING_GRACE_MS 4000

#ifdef __MINGW32__
int _dowildcard = -1; /* no shell expands *.wlat */
#endif

/* The console outlives us, so it is put back as it was. */
static UINT code_page_before;
static struct {
    HANDLE handle;
    DWORD mode;
} modes_before[2];

static HANDLE handle_of(FILE *stream)
{
    return (HANDLE)_get_osfhandle(_fileno(stream));
}

static void restore_console(void)
{
    fflush(stdout);
    fflush(stderr);
    for (size_t i = ARRAY_SIZE(modes_before); i-- > 0;)
        if (modes_before[i].handle)
            SetConsoleMode(modes_before[i].handle, modes_before[i].mode);
    if (code_page_before)
        SetConsoleOutputCP(code_page_before);
}

void os_prepare_process(void)
{
    WSADATA sockets;
    WSAStartup(MAKEWORD(2, 2), &sockets);
    /* Recordings go through these too, and text is the same bytes as on Linux. */
    _setmode(_fileno(stdin), _O_BINARY);
    FILE *outputs[] = {stdout, stderr};
    for (size_t i = 0; i < ARRAY_SIZE(outputs); i++) {
        _setmode(_fileno(outputs[i]), _O_BINARY);
        HANDLE handle = handle_of(outputs[i]);
        if (!GetConsoleMode(handle, &modes_before[i].mode))
            continue;
        modes_before[i].handle = handle;
        SetConsoleMode(handle, modes_before[i].mode | ENABLE_PROCESSED_OUTPUT |
                                   ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
    if (modes_before[0].handle || modes_before[1].handle) {
        code_page_before = GetConsoleOutputCP();
        SetConsoleOutputCP(CP_UTF8);
    }
    /* Windows buffers standard error in a file or a pipe, where a server's notices would wait. */
    setvbuf(stderr, NULL, _IONBF, 0);
    atexit(restore_console);
}

void os_tighten_timers(void)
{
    timeBeginPeriod(1);
}

size_t os_raise_file_limit(size_t wanted)
{
    return min_size(wanted, SOCKETS_MAX);
}

/* Only a socket can be polled beside sockets, so a bell is one that sends to itself. */
int bell_open(struct bell *bell, struct error *err)
{
    struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&self;
    bell->fd = (int)socket(AF_INET, SOCK_DGRAM, 0);
    if (bell->fd >= 0 && bind(bell->fd, address, sizeof(self)) == 0 &&
        getsockname(bell->fd, address, &(int){sizeof(self)}) == 0 &&
        connect(bell->fd, address, sizeof(self)) == 0 &&
        ioctlsocket(bell->fd, (long)FIONBIO, &(u_long){1}) == 0)
        return 0;
    int number = WSAGetLastError();
    bell_close(bell);
    return fail(err, -EIO, "cannot open a loopback socket (Winsock error %d); check the firewall",
                number);
}

void bell_close(struct bell *bell)
{
    if (bell->fd >= 0)
        closesocket(bell->fd);
    bell->fd = -1;
}

void bell_ring(const struct bell *bell)
{
    send(bell->fd, "", 1, 0);
}

void bell_clear(const struct bell *bell)
{
    char ring;
    while (recv(bell->fd, &ring, 1, 0) > 0)
        continue;
}

bool bell_wait(const struct bell *bell, int64_t timeout_ns)
{
    WSAPOLLFD watch = {.fd = bell->fd, .events = POLLIN};
    return WSAPoll(&watch, 1, (int)clamp_i64(timeout_ns / MILLISECOND, 0, INT32_MAX)) > 0;
}

static BOOL WINAPI on_console_event(DWORD event)
{
    if (!stop_for_signal())
        ExitProcess(EXIT_INTERRUPTED);
    if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT)
        Sleep(CLOSING_GRACE_MS);
    return TRUE;
}

void os_catch_stop_signals(void)
{
    SetConsoleCtrlHandler(on_console_event, TRUE);
}

bool os_is_pipe(FILE *file)
{
    return GetFileType(handle_of(file)) != FILE_TYPE_DISK;
}

/* Static, since a read that a stop has abandoned may still end. */
static struct {
    HANDLE pipe;
    DWORD size;
    uint8_t bytes[64 * KIB];
} pipe_read;

static DWORD WINAPI run_pipe_read(void *unused)
{
    (void)unused;
    return ReadFile(pipe_read.pipe, pipe_read.bytes, pipe_read.size, &pipe_read.size, NULL)
               ? ERROR_SUCCESS
               : GetLastError();
}

/* Ctrl-C does not end a read, and a pipe cannot be polled, so another thread does the waiting. */
int64_t os_read_pipe(FILE *file, void *into, size_t capacity)
{
    if (stop_requested())
        return -EINTR;
    pipe_read.pipe = handle_of(file);
    pipe_read.size = (DWORD)min_size(capacity, sizeof(pipe_read.bytes));
    HANDLE thread = CreateThread(NULL, 0, run_pipe_read, NULL, 0, NULL);
    if (!thread)
        return -ENOMEM;
    while (WaitForSingleObject(thread, STOP_CHECK_MS) == WAIT_TIMEOUT && !stop_requested())
        continue;
    DWORD result = STILL_ACTIVE;
    GetExitCodeThread(thread, &result);
    CloseHandle(thread);
    if (result == STILL_ACTIVE) {
        CancelIoEx(pipe_read.pipe, NULL); /* or closing it would wait */
        return -EINTR;
    }
    if (result != ERROR_SUCCESS)
        return result == ERROR_BROKEN_PIPE || result == ERROR_HANDLE_EOF ? 0 : -EIO;
    memcpy(into, pipe_read.bytes, pipe_read.size);
    return pipe_read.size;
}

static int write_error(void)
{
    switch (GetLastError()) {
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA:
    case ERROR_PIPE_NOT_CONNECTED:
        return -EPIPE;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
        return -ENOSPC;
    case ERROR_INVALID_HANDLE:
        return -EBADF;
    default:
        return -EIO;
    }
}

/* Not _write(), which reports a closed pipe as an invalid argument. */
int os_write_all(int fd, const void *data, size_t size)
{
    for (const uint8_t *at = data; size > 0;) {
        DWORD written;
        if (!WriteFile((HANDLE)_get_osfhandle(fd), at, (DWORD)min_size(size, MIB), &written, NULL))
            return write_error();
        at += written;
        size -= written;
    }
    return 0;
}

bool os_is_destination(FILE *stream, const char *path)
{
    if (GetFileType(handle_of(stream)) != FILE_TYPE_DISK)
        return _stricmp(path, "CON") == 0 && os_is_terminal(stream);
    HANDLE file = CreateFileA(path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return false;
    BY_HANDLE_FILE_INFORMATION opened, named;
    bool same = GetFileInformationByHandle(handle_of(stream), &opened) &&
                GetFileInformationByHandle(file, &named) &&
                opened.dwVolumeSerialNumber == named.dwVolumeSerialNumber &&
                opened.nFileIndexHigh == named.nFileIndexHigh &&
                opened.nFileIndexLow == named.nFileIndexLow;
    CloseHandle(file);
    return same;
}

void os_terminal_size(FILE *stream, int *columns, int *rows)
{
    CONSOLE_SCREEN_BUFFER_INFO screen;
    bool known = GetConsoleScreenBufferInfo(handle_of(stream), &screen);
    *columns = known ? screen.srWindow.Right - screen.srWindow.Left + 1 : TERMINAL_COLUMNS_DEFAULT;
    *rows = known ? screen.srWindow.Bottom - screen.srWindow.Top + 1 : TERMINAL_ROWS_DEFAULT;
}
