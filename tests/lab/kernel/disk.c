// SPDX-License-Identifier: GPL-2.0-only
/*
 * A disk with a volatile write cache. A write goes to one file of the host, and only a flush copies
 * it to the file that outlasts this boot. So a power cut loses all that was not synced.
 */

#include <linux/blkdev.h>
#include <linux/delay.h>
#include <linux/moduleparam.h>
#include <os.h>

#include "lab.h"

static int medium = -1, cache = -1;
static unsigned long pages;
core_param(lab_disk, medium, int, 0);
core_param(lab_disk_cache, cache, int, 0);
core_param(lab_disk_pages, pages, ulong, 0);

/* The pages whose newest contents are in the cache. */
static unsigned long *cached;
static struct workqueue_struct *worker;
static struct bio_list waiting;
static DEFINE_SPINLOCK(waiting_lock);

static bool flush(void)
{
	static char contents[PAGE_SIZE];
	unsigned long page;

	for_each_set_bit(page, cached, pages) {
		if (os_pread_file(cache, contents, PAGE_SIZE, page * PAGE_SIZE) != PAGE_SIZE ||
		    os_pwrite_file(medium, contents, PAGE_SIZE, page * PAGE_SIZE) != PAGE_SIZE)
			return false;
		__clear_bit(page, cached);
	}
	return true;
}

static bool transfer(struct bio *bio)
{
	struct bvec_iter iter;
	struct bio_vec part;

	bio_for_each_segment(part, bio, iter) {
		u64 offset = iter.bi_sector << SECTOR_SHIFT, page = offset >> PAGE_SHIFT;
		int fd = op_is_write(bio_op(bio)) || test_bit(page, cached) ? cache : medium;
		int done = op_is_write(bio_op(bio)) ?
				   os_pwrite_file(fd, bvec_virt(&part), part.bv_len, offset) :
				   os_pread_file(fd, bvec_virt(&part), part.bv_len, offset);

		if (done != PAGE_SIZE)
			return false;
		__assign_bit(page, cached, fd == cache);
	}
	return true;
}

static void serve(struct work_struct *work)
{
	for (;;) {
		struct bio *bio;

		while (READ_ONCE(lab_controls->disk_is_stalled))
			msleep(10);
		scoped_guard(spinlock_irq, &waiting_lock)
			bio = bio_list_pop(&waiting);
		if (!bio)
			return;
		if (((bio->bi_opf & REQ_PREFLUSH) && !flush()) || !transfer(bio) ||
		    ((bio->bi_opf & REQ_FUA) && !flush()))
			bio->bi_status = BLK_STS_IOERR;
		bio_endio(bio);
	}
}

static DECLARE_WORK(serving, serve);

static void submit(struct bio *bio)
{
	scoped_guard(spinlock_irqsave, &waiting_lock)
		bio_list_add(&waiting, bio);
	queue_work(worker, &serving);
}

static const struct block_device_operations operations = { .submit_bio = submit };

static int __init disk_init(void)
{
	struct queue_limits limits = {
		.logical_block_size = PAGE_SIZE,
		.dma_alignment = PAGE_SIZE - 1,
		.features = BLK_FEAT_WRITE_CACHE | BLK_FEAT_FUA,
	};
	struct gendisk *disk = blk_alloc_disk(&limits, NUMA_NO_NODE);

	cached = bitmap_zalloc(pages, GFP_KERNEL);
	worker = alloc_ordered_workqueue("lab-disk", WQ_MEM_RECLAIM | WQ_HIGHPRI);
	if (IS_ERR(disk) || !cached || !worker)
		return -ENOMEM;
	/* It has the name that QEMU's disk gets. */
	strscpy(disk->disk_name, "vda");
	disk->fops = &operations;
	set_capacity(disk, pages << PAGE_SECTORS_SHIFT);
	return add_disk(disk);
}
late_initcall(disk_init);
