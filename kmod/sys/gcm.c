// SPDX-License-Identifier: GPL-2.0-only

/*
 * AES-256-GCM on a frame in place: its header stays in the clear, and its last 16 bytes are the tag.
 *
 * The kernel's library works in any context, but takes one block at a time. The crypto API has drivers
 * that are many times faster, and that may sleep. So a key for data has both.
 */

#include <crypto/aead.h>
#include <linux/mm.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>
#include <linux/version.h>

#define SECRET_BYTES 32
#define NONCE_BYTES 12
#define TAG_BYTES 16

/* Linux 7.3 renamed the library. Before, it took lengths as ints, which that of a frame fits. */
#if LINUX_VERSION_CODE >= KERNEL_VERSION(7, 3, 0)
#include <crypto/aes-gcm.h>
#define library_key aes_gcm_key
#define library_prepare aes_gcm_preparekey
#define library_seal(key, nonce, header, header_length, payload, length, tag) \
	aes_gcm_encrypt(payload, payload, length, tag, header, header_length, nonce, key)
#define library_open(key, nonce, header, header_length, payload, length, tag) \
	(!aes_gcm_decrypt(payload, payload, length, tag, header, header_length, nonce, key))
#else
#include <crypto/gcm.h>
#define library_key aesgcm_ctx
#define library_prepare aesgcm_expandkey
#define library_seal(key, nonce, header, header_length, payload, length, tag) \
	aesgcm_encrypt(key, payload, payload, length, header, header_length, nonce, tag)
#define library_open(key, nonce, header, header_length, payload, length, tag) \
	aesgcm_decrypt(key, payload, payload, length, header, header_length, nonce, tag)
#endif

struct hidra_gcm {
	struct library_key library;
	/* Both are NULL unless it is for data, and the kernel has a driver. */
	struct crypto_aead *driver;
	struct aead_request *request;
	bool driver_has_key;
};

/* Looking for one runs modprobe, which must not be repeated under the transport's lock. */
static bool has_no_driver;

struct hidra_gcm *hidra_gcm_new(bool is_for_data);
void hidra_gcm_free(struct hidra_gcm *gcm);
bool hidra_gcm_set_key(struct hidra_gcm *gcm, const u8 *secret);
bool hidra_gcm_crypt(struct hidra_gcm *gcm, bool seals, const u8 *nonce, size_t header_length,
		     u8 *frame, size_t length);

struct hidra_gcm *hidra_gcm_new(bool is_for_data)
{
	struct hidra_gcm *gcm = kzalloc(sizeof(*gcm), GFP_KERNEL | __GFP_NOWARN);
	struct crypto_aead *driver;

	if (!gcm || !is_for_data || READ_ONCE(has_no_driver))
		return gcm;
	driver = crypto_alloc_aead("gcm(aes)", 0, CRYPTO_ALG_ASYNC);
	if (driver == ERR_PTR(-ENOENT))
		WRITE_ONCE(has_no_driver, true);
	if (IS_ERR(driver))
		return gcm;
	if (!crypto_aead_setauthsize(driver, TAG_BYTES))
		gcm->request = aead_request_alloc(driver, GFP_KERNEL | __GFP_NOWARN);
	if (gcm->request)
		gcm->driver = driver;
	else
		crypto_free_aead(driver);
	return gcm;
}

void hidra_gcm_free(struct hidra_gcm *gcm)
{
	if (gcm->driver) {
		aead_request_free(gcm->request);
		crypto_free_aead(gcm->driver);
	}
	kfree_sensitive(gcm);
}

bool hidra_gcm_set_key(struct hidra_gcm *gcm, const u8 *secret)
{
	gcm->driver_has_key = gcm->driver && !crypto_aead_setkey(gcm->driver, secret, SECRET_BYTES);
	return !library_prepare(&gcm->library, secret, SECRET_BYTES, TAG_BYTES);
}

bool hidra_gcm_crypt(struct hidra_gcm *gcm, bool seals, const u8 *nonce, size_t header_length,
		     u8 *frame, size_t length)
{
	u8 *payload = frame + header_length, *tag = frame + length - TAG_BYTES, iv[NONCE_BYTES];
	struct scatterlist whole;

	if (length < TAG_BYTES || length - TAG_BYTES < header_length || length > U16_MAX)
		return false;
	/* A scatterlist can only describe the linear map. */
	if (gcm->driver_has_key && virt_addr_valid(frame)) {
		memcpy(iv, nonce, sizeof(iv));
		sg_init_one(&whole, frame, length);
		aead_request_set_callback(gcm->request, 0, NULL, NULL);
		aead_request_set_ad(gcm->request, header_length);
		aead_request_set_crypt(gcm->request, &whole, &whole,
				       tag - payload + (seals ? 0 : TAG_BYTES), iv);
		return !(seals ? crypto_aead_encrypt : crypto_aead_decrypt)(gcm->request);
	}
	if (!seals)
		return library_open(&gcm->library, nonce, frame, header_length, payload,
				    tag - payload, tag);
	library_seal(&gcm->library, nonce, frame, header_length, payload, tag - payload, tag);
	return true;
}
