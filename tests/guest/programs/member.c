/*
 * Usage: member GROUP. Opens a port and joins a group, and stays until its input ends.
 * It prints "joined", or else the request that failed and its errno.
 */
#include "port.h"

static int refused(const char *request)
{
	printf("%s %s\n", request, strerrorname_np(errno));
	return 0;
}

int main(int argc, char **argv)
{
	struct hidra_port_open opened = { 0 };
	struct hidra_group_join join = { 0 };
	struct hidra_delivery news;
	int port = open_device(O_RDWR);

	CHECK(argc == 2 && strlen(argv[1]) < sizeof(join.name));
	strcpy((char *)join.name, argv[1]);
	if (ioctl(port, HIDRA_IOC_PORT_OPEN, &opened))
		return refused("open");
	if (ioctl(port, HIDRA_IOC_GROUP_JOIN, &join))
		return refused("join");
	do {
		WORKS(receive_one(port, &news, sizeof(news), PATIENCE_NS));
		CHECK(news.kind == HIDRA_DELIVERY_JOINED);
	} while (memcmp(&news.address, &opened.address, sizeof(news.address)));
	puts("joined");
	fflush(stdout);
	while (getchar() != EOF)
		;
	return 0;
}
