package storage_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/storage"
)

func ExampleEncrypted() {
	ctx, store := context.Background(), storage.Memory()
	oldKey, newKey := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32) // real keys are random
	key := storage.Key{Namespace: "shop", Bucket: "notes", Name: "today"}

	before, _ := storage.AESGCM(oldKey)
	_, _ = storage.Encrypted(store, before).Put(ctx, storage.Entry{Key: key, Data: []byte("hello")})

	rotated, _ := storage.AESGCM(newKey, oldKey)
	e, _ := storage.Encrypted(store, rotated).Get(ctx, key)
	fmt.Println(string(e.Data))

	tooSoon, _ := storage.AESGCM(newKey)
	_, err := storage.Encrypted(store, tooSoon).Get(ctx, key)
	fmt.Println(errors.Is(err, storage.ErrDecrypt))
	// Output:
	// hello
	// true
}

func TestRotationCompletesWithAWrite(t *testing.T) {
	ctx, store, key := t.Context(), storage.Memory(), head("shop")
	put(t, storage.Encrypted(store, cipherOf(t, 1)), key, "secret")
	rotated := storage.Encrypted(store, cipherOf(t, 3, 2, 1))
	e, err := rotated.Get(ctx, key)
	require.NoError(t, err)
	_, err = rotated.Put(ctx, e)
	require.NoError(t, err)

	e, err = storage.Encrypted(store, cipherOf(t, 3)).Get(ctx, key)
	require.NoError(t, err)
	assert.Equal(t, "secret", string(e.Data))
}

func TestUnreadableEntries(t *testing.T) {
	ctx, key, origin := t.Context(), head("shop"), storage.Memory()
	put(t, storage.Encrypted(origin, cipherOf(t, 1)), key, "hunter2")
	stored, err := origin.Get(ctx, key)
	require.NoError(t, err)
	require.NotContains(t, string(stored.Data), "hunter2")

	unreadable := func(key storage.Key, data []byte, c storage.Cipher, want string) {
		t.Helper()
		store := storage.Memory()
		put(t, store, key, string(data))
		d := storage.Encrypted(store, c)
		_, errGet := d.Get(ctx, key)
		_, errList := d.List(ctx, storage.Query{Bucket: key.Bucket})
		for _, err := range []error{errGet, errList} {
			require.ErrorIs(t, err, storage.ErrDecrypt)
			noVerdict(t, err, want)
			assert.ErrorContains(t, err, key.String())
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
	unreadable(key, stored.Data, cipherOf(t, 2), "wrong key")
	unreadable(key, []byte("hunter2"), cipherOf(t, 1), "without encryption")
	unreadable(key, []byte("davit-encrypted-2\nhunter2"), cipherOf(t, 1), "newer format")
	unreadable(head("other"), stored.Data, cipherOf(t, 1), "moved")
	unreadable(storage.Key{Namespace: "shop", Bucket: "releasesw", Name: "eb"}, stored.Data, cipherOf(t, 1), "moved")
	for i := range stored.Data {
		flipped := bytes.Clone(stored.Data)
		flipped[i] ^= 1
		unreadable(key, flipped, cipherOf(t, 1), "")
		unreadable(key, stored.Data[:i], cipherOf(t, 1), "")
	}
}

// Every later version must open this entry.
func TestEncryptedFormatIsStable(t *testing.T) {
	sealed, err := hex.DecodeString("d941992b18ec3053303132333435363738396162fb5204065d43bff28fdad482c06e07ef9eb81979bc")
	require.NoError(t, err)
	store := storage.Memory()
	put(t, store, head("shop"), "davit-encrypted-1\n"+string(sealed))
	e, err := storage.Encrypted(store, cipherOf(t, 1)).Get(t.Context(), head("shop"))
	require.NoError(t, err)
	assert.Equal(t, "hello", string(e.Data))
}

type failingCipher struct{ err error }

func (c failingCipher) Encrypt(context.Context, []byte, []byte) ([]byte, error) { return nil, c.err }
func (c failingCipher) Decrypt(context.Context, []byte, []byte) ([]byte, error) { return nil, c.err }

func TestCipherFailures(t *testing.T) {
	ctx, store := t.Context(), storage.Memory()
	put(t, storage.Encrypted(store, cipherOf(t, 1)), head("shop"), "secret")
	for _, cause := range []error{storage.ErrUnavailable, storage.ErrNotFound, storage.ErrConflict, apierrors.NewNotFound(schema.GroupResource{}, "key")} {
		d := storage.Encrypted(store, failingCipher{cause})
		_, errGet := d.Get(ctx, head("shop"))
		_, errPut := d.Put(ctx, storage.Entry{Key: head("other")})
		passing := errors.Is(cause, storage.ErrUnavailable)
		assert.Equal(t, !passing, errors.Is(errGet, storage.ErrDecrypt))
		for _, err := range []error{errGet, errPut} {
			noVerdict(t, err, cause.Error())
			assert.Equal(t, passing, errors.Is(err, storage.ErrUnavailable))
			assert.False(t, apierrors.IsNotFound(err))
		}
	}
}

func TestEncryptedWithoutItsParts(t *testing.T) {
	ctx, key := t.Context(), head("shop")
	for _, d := range []storage.Driver{storage.Encrypted(nil, cipherOf(t, 1)), storage.Encrypted(storage.Memory(), nil)} {
		_, errGet := d.Get(ctx, key)
		_, errPut := d.Put(ctx, storage.Entry{Key: key})
		_, errList := d.List(ctx, storage.Query{Bucket: key.Bucket})
		for _, err := range []error{errGet, errPut, errList, d.Delete(ctx, key, "")} {
			noVerdict(t, err, "is nil")
		}
	}
}

func TestAESGCMKeySizes(t *testing.T) {
	_, err := storage.AESGCM(make([]byte, 16), make([]byte, 24), make([]byte, 32))
	require.NoError(t, err)
	_, err = storage.AESGCM([]byte("hunter2"))
	assert.EqualError(t, err, "the current encryption key: it has 7 bytes, and must have 16, 24 or 32")
	_, err = storage.AESGCM(make([]byte, 32), nil)
	assert.EqualError(t, err, "older encryption key 1: it has 0 bytes, and must have 16, 24 or 32")
}
