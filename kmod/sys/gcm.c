// SPDX-License-Identifier: GPL-2.0-only
/* The kernel's AES-256-GCM with 16-byte tags, in place. Linux 7.3 renamed that library. */

#include <linux/slab.h>
#include <linux/version.h>

#define SECRET_BYTES 32
#define TAG_BYTES 16

void *hidra_gcm_key_new(void);
bool hidra_gcm_set_key(void *key, const u8 *secret);
void hidra_gcm_seal(const void *key, const u8 *nonce, const u8 *header, size_t header_length,
		    u8 *payload, size_t length, u8 *tag);
bool hidra_gcm_open(const void *key, const u8 *nonce, const u8 *header, size_t header_length,
		    u8 *payload, size_t length, const u8 *tag);

#if LINUX_VERSION_CODE >= KERNEL_VERSION(7, 3, 0)
#include <crypto/aes-gcm.h>

void *hidra_gcm_key_new(void)
{
	return kzalloc(sizeof(struct aes_gcm_key), GFP_KERNEL | __GFP_NOWARN);
}

bool hidra_gcm_set_key(void *key, const u8 *secret)
{
	return !aes_gcm_preparekey(key, secret, SECRET_BYTES, TAG_BYTES);
}

void hidra_gcm_seal(const void *key, const u8 *nonce, const u8 *header, size_t header_length,
		    u8 *payload, size_t length, u8 *tag)
{
	aes_gcm_encrypt(payload, payload, length, tag, header, header_length, nonce, key);
}

bool hidra_gcm_open(const void *key, const u8 *nonce, const u8 *header, size_t header_length,
		    u8 *payload, size_t length, const u8 *tag)
{
	return !aes_gcm_decrypt(payload, payload, length, tag, header, header_length, nonce, key);
}

#else
/* These take a length as an int, which that of a frame fits. */
#include <crypto/gcm.h>

void *hidra_gcm_key_new(void)
{
	return kzalloc(sizeof(struct aesgcm_ctx), GFP_KERNEL | __GFP_NOWARN);
}

bool hidra_gcm_set_key(void *key, const u8 *secret)
{
	return !aesgcm_expandkey(key, secret, SECRET_BYTES, TAG_BYTES);
}

void hidra_gcm_seal(const void *key, const u8 *nonce, const u8 *header, size_t header_length,
		    u8 *payload, size_t length, u8 *tag)
{
	aesgcm_encrypt(key, payload, payload, length, header, header_length, nonce, tag);
}

bool hidra_gcm_open(const void *key, const u8 *nonce, const u8 *header, size_t header_length,
		    u8 *payload, size_t length, const u8 *tag)
{
	return aesgcm_decrypt(key, payload, payload, length, header, header_length, nonce, tag);
}
#endif
