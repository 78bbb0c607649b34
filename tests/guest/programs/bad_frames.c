/*
 * Usage: bad_frames damaged|forged SEED COPIES
 * Sends random frames on eth0, and COPIES spoiled ones of each EtherType that the node there sends.
 */
#include "frames.h"

#define BURST 10
#define MOST_FRAMES_PER_COPY 100

int main(int argc, char **argv)
{
	static struct tap tap;
	unsigned copies, sent = 0;

	CHECK(argc == 4);
	seed_random(atoi(argv[2]), 0);
	copies = atoi(argv[3]);
	open_tap(&tap, if_nametoindex("eth0"));
	puts("listening");
	fflush(stdout);
	while (tap.copies[0] < copies || tap.copies[1] < copies) {
		CHECK(sent < copies * MOST_FRAMES_PER_COPY);
		overhear(&tap);
		for (int i = 0; i < BURST; i++, sent++)
			WORKS(send_bad_frame(&tap, !strcmp(argv[1], "forged")));
		usleep(1000);
	}
	printf("%u\n", sent);
	return 0;
}
