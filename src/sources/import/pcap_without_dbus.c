/*
 * A static libpcap can capture from D-Bus, and so would bring in libdbus and libsystemd. whylate
 * only reads files. These take the place of that one module, whose entry points are never called.
 */
#include <stddef.h>

void *dbus_create(const char *device, char *reason, int *is_ours);
int dbus_findalldevs(void *devices, char *reason);

void *dbus_create(const char *device, char *reason, int *is_ours)
{
    (void)device;
    (void)reason;
    *is_ours = 0;
    return NULL;
}

int dbus_findalldevs(void *devices, char *reason)
{
    (void)devices;
    (void)reason;
    return 0;
}
