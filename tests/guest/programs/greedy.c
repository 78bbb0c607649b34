/* Takes all the ports and memberships that it can, prints how many, and keeps them until its input ends. */
#include <sys/resource.h>

#include "port.h"

int main(void)
{
	struct hidra_group_join join = { 0 };
	int first = open_port(0, NULL), ports = 1, memberships = 0;

	WORKS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4096, 4096 }));
	while (!ioctl(open_device(O_RDWR), HIDRA_IOC_PORT_OPEN, &(struct hidra_port_open){ 0 }))
		ports++;
	CHECK(errno == ENOSPC);
	for (;; memberships++) {
		snprintf((char *)join.name, sizeof(join.name), "%d-%d", getpid(), memberships);
		if (ioctl(first, HIDRA_IOC_GROUP_JOIN, &join))
			break;
	}
	CHECK(errno == ENOSPC);
	printf("%d %d\n", ports, memberships);
	fflush(stdout);
	while (getchar() != EOF)
		;
	return 0;
}
