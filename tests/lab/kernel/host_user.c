// SPDX-License-Identifier: GPL-2.0-only
/* The host's system calls that User-Mode Linux has no wrapper for. */

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lab.h"

int __wrap_create_mem_file(unsigned long long bytes);
void __wrap_check_tmpexec(void);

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

/*
 * The guest's memory. The kernel's own version makes a file in /dev/shm, which a container may keep
 * small, or mount so that no code runs from it.
 */
int __wrap_create_mem_file(unsigned long long bytes)
{
	int fd = memfd_create("guest", MFD_CLOEXEC);

	if (fd < 0 || ftruncate(fd, bytes)) {
		perror("cannot make the guest's memory");
		_exit(1);
	}
	return fd;
}

void __wrap_check_tmpexec(void)
{
}

/* The guest's processes are host processes too, and die with this one. */
void lab_power_off(void)
{
	kill(getpid(), SIGKILL);
}
