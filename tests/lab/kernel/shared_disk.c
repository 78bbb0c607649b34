// SPDX-License-Identifier: GPL-2.0-only
/*
 * A disk that all guests have, as on a SAN. It has no cache of its own. Before each write it logs who
 * writes, so that the host can tell whether two guests ever took turns.
 */

#include <linux/blkdev.h>
#include <linux/moduleparam.h>
#include <os.h>

#include "lab.h"

static int medium = -1, writers = -1;
static unsigned long pages;
core_param(lab_shared_disk, medium, int, 0);
core_param(lab_shared_log, writers, int, 0);
core_param(lab_shared_pages, pages, ulong, 0);

/* When this guest last began to use the disk, by the host's clock. That names one mount. */
static long long opened_ns;

static int disk_open(struct gendisk *disk, blk_mode_t mode)
{
	if (!disk_openers(disk))
		WRITE_ONCE(opened_ns, os_nsecs() + READ_ONCE(lab_controls->frozen_ns));
	return 0;
}

static void submit(struct bio *bio)
{
	bool writes = op_is_write(bio_op(bio));
	long long writer = READ_ONCE(opened_ns);
	struct bvec_iter iter;
	struct bio_vec part;

	if (writes && lab_write_all(writers, &writer, sizeof(writer)))
		bio->bi_status = BLK_STS_IOERR;
	bio_for_each_segment(part, bio, iter) {
		u64 offset = iter.bi_sector << SECTOR_SHIFT;
		int done = writes ? os_pwrite_file(medium, bvec_virt(&part), part.bv_len, offset) :
				    os_pread_file(medium, bvec_virt(&part), part.bv_len, offset);

		if (done != part.bv_len)
			bio->bi_status = BLK_STS_IOERR;
	}
	bio_endio(bio);
}

static const struct block_device_operations operations = { .open = disk_open, .submit_bio = submit };

static int __init shared_disk_init(void)
{
	struct queue_limits limits = { .logical_block_size = PAGE_SIZE, .dma_alignment = PAGE_SIZE - 1 };
	struct gendisk *disk;

	if (medium < 0)
		return 0;
	disk = blk_alloc_disk(&limits, NUMA_NO_NODE);
	if (IS_ERR(disk))
		return PTR_ERR(disk);
	strscpy(disk->disk_name, "vdb");
	disk->fops = &operations;
	set_capacity(disk, pages << PAGE_SECTORS_SHIFT);
	return add_disk(disk);
}
late_initcall(shared_disk_init);
