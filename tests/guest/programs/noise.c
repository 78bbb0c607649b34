/* Usage: noise SECONDS. Broadcasts frames of HIDRA's EtherTypes and random content on eth0. */
#include <arpa/inet.h>
#include <linux/if_packet.h>

#include "check.h"

#define BURST 10
#define BURSTS_A_SECOND 50

int main(int argc, char **argv)
{
	struct sockaddr_ll everyone = {
		.sll_family = AF_PACKET,
		.sll_ifindex = if_nametoindex("eth0"),
		.sll_halen = 6,
		.sll_addr = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff },
	};
	unsigned char bytes[3000];
	int link;

	CHECK(argc == 2);
	WORKS(link = socket(AF_PACKET, SOCK_DGRAM, 0));
	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = rand();
	for (int bursts = atoi(argv[1]) * BURSTS_A_SECOND; bursts > 0; bursts--) {
		for (int i = 0; i < BURST; i++) {
			everyone.sll_protocol = htons(i % 2 ? 0x88B5 : 0x88B6);
			WORKS(sendto(link, bytes + rand() % 1500, 1 + rand() % 1500, 0,
				     (struct sockaddr *)&everyone, sizeof(everyone)));
		}
		usleep(1000000 / BURSTS_A_SECOND);
	}
	return 0;
}
