/* Without CAP_NET_ADMIN, beside a node that is up: reading works, and changing does not. */
#include "check.h"

int main(void)
{
	int device = open_device(O_RDWR);
	struct hidra_step_register step = { .step = 1, .deadline_ms = 1000 };
	struct hidra_counters counters = { 0 };
	struct hidra_status status = { 0 };
	struct hidra_node_entry self;
	struct hidra_up up = alone(&self);
	struct hidra_lease_page *lease;

	FAILS(ioctl(device, HIDRA_IOC_UP, &up), EPERM);
	FAILS(ioctl(device, HIDRA_IOC_DOWN, &(struct hidra_down){ 0 }), EPERM);
	FAILS(ioctl(device, HIDRA_IOC_STEP_REGISTER, &step), EPERM);
	FAILS(ioctl(device, HIDRA_IOC_SET_KEYS, &(struct hidra_set_keys){ 0 }), EPERM);
	FAILS(ioctl(device, HIDRA_IOC_RECONFIGURE, &(struct hidra_reconfigure){ 0 }), EPERM);
	FAILS(ioctl(device, HIDRA_IOC_FORCE_QUORUM, &(struct hidra_force_quorum){ 0 }), EPERM);

	WORKS(ioctl(device, HIDRA_IOC_LINK_LIST, &(struct hidra_link_list){ 0 }));
	WORKS(ioctl(device, HIDRA_IOC_STATUS, &status));
	CHECK(status.member_count > 0);
	WORKS(ioctl(device, HIDRA_IOC_COUNTERS, &counters));
	CHECK(counters.views > 0);
	WORKS(ioctl(device, HIDRA_IOC_REWIND, &(struct hidra_rewind){ 0 }));
	CHECK(next_event(device).kind == HIDRA_EVENT_UP);

	lease = mmap(NULL, sizeof(*lease), PROT_READ, MAP_SHARED, device, HIDRA_MAP_LEASE_PAGE);
	CHECK(lease != MAP_FAILED);
	CHECK(lease->view >= status.view);
	FAILS(mprotect(lease, sizeof(*lease), PROT_READ | PROT_WRITE), EACCES);
	CHECK(mmap(NULL, sizeof(*lease), PROT_WRITE, MAP_SHARED, device, HIDRA_MAP_LEASE_PAGE) ==
	      MAP_FAILED);
	return 0;
}
