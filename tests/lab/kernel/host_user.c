// SPDX-License-Identifier: GPL-2.0-only
/* The host's system calls that User-Mode Linux has no wrapper for. */

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lab.h"

void *lab_map(int fd, unsigned long bytes)
{
	void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return address == MAP_FAILED ? NULL : address;
}

int lab_is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

/* It may wait, since the lab reads each of its sockets at all times. */
int lab_write_all(int fd, const void *bytes, int length)
{
	while (length > 0) {
		int written = write(fd, bytes, length);

		if (written >= 0) {
			bytes += written;
			length -= written;
		} else if (errno == EAGAIN) {
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		} else if (errno != EINTR) {
			return -errno;
		}
	}
	return 0;
}

/* The guest's processes are host processes too, and die with this one. */
void lab_power_off(void)
{
	kill(getpid(), SIGKILL);
}
