/* Prints whether the lease page lets a program serve, as 1 or 0. */
#include <time.h>

#include "check.h"

int main(void)
{
	int device = open_device(O_RDONLY);
	const volatile struct hidra_lease_page *lease =
		mmap(NULL, sizeof(*lease), PROT_READ, MAP_SHARED, device, HIDRA_MAP_LEASE_PAGE);
	struct timespec now;

	CHECK(lease != MAP_FAILED);
	WORKS(clock_gettime(CLOCK_BOOTTIME, &now));
	printf("%d\n", now.tv_sec * 1000000000ull + now.tv_nsec < lease->serve_until_ns);
	return 0;
}
