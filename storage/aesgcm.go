package storage

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/oldkey"
)

const keyIDSize = 8

// AESGCM returns a cipher that encrypts with the key current, and decrypts with whichever of the keys was used.
// A key is 16, 24 or 32 random bytes, not a password.
//
// To rotate, make the new key current and keep the old one in older. Entries keep their key until they are
// written again, so the old key is needed until the revisions and backups made with it are gone or copied.
func AESGCM(current []byte, older ...[]byte) (Cipher, error) {
	var ring keyRing
	for i, secret := range append([][]byte{current}, older...) {
		key, err := newAESKey(secret)
		if err != nil && i == 0 {
			return nil, errors.Wrap(err, "the current encryption key")
		}
		if err != nil {
			return nil, errors.Wrapf(err, "older encryption key %d", i)
		}
		ring = append(ring, key)
	}
	return ring, nil
}

type aesKey struct {
	// id starts each ciphertext, which tells a wrong key from damaged data.
	id   []byte
	aead cipher.AEAD
}

func newAESKey(secret []byte) (aesKey, error) {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return aesKey{}, errors.Errorf("it has %d bytes, and must have 16, 24 or 32", len(secret))
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	id := sha256.Sum256(append([]byte("davit key id\n"), secret...))
	return aesKey{id: id[:keyIDSize], aead: aead}, errors.WithStack(err)
}

// keyRing holds the current key first.
type keyRing []aesKey

func (r keyRing) Encrypt(_ context.Context, plaintext, associatedData []byte) ([]byte, error) {
	return r[0].aead.Seal(bytes.Clone(r[0].id), nil, plaintext, associatedData), nil
}

func (r keyRing) Decrypt(ctx context.Context, ciphertext, associatedData []byte) ([]byte, error) {
	if len(ciphertext) < keyIDSize {
		return nil, errors.Wrap(ErrDamaged, "it is cut short")
	}
	id, sealed := ciphertext[:keyIDSize], ciphertext[keyIDSize:]
	for i, key := range r {
		if bytes.Equal(key.id, id) {
			if i > 0 {
				oldkey.Note(ctx)
			}
			plaintext, err := key.aead.Open(nil, nil, sealed, associatedData)
			if err != nil {
				return nil, errors.Wrap(ErrDamaged, "it was altered, or moved from another entry")
			}
			return plaintext, nil
		}
	}
	return nil, errors.Errorf("wrong key: it needs the key with id %x, and the current key has id %x", id, r[0].id)
}
