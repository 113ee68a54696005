package storage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/storage/storagetest"
)

var env = testcluster.Shared{Options: []testcluster.Option{testcluster.WithoutControllers()}}

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

func Example() {
	ctx, driver := context.Background(), storage.Memory()
	key := storage.Key{Namespace: "shop", Bucket: "notes", Name: "today"}

	first, _ := driver.Put(ctx, storage.Entry{Key: key, Data: []byte("one")})
	_, err := driver.Put(ctx, storage.Entry{Key: key, Data: []byte("two"), Version: first})
	fmt.Println(err)
	_, err = driver.Put(ctx, storage.Entry{Key: key, Data: []byte("three"), Version: first})
	fmt.Println(errors.Is(err, storage.ErrConflict))
	// Output:
	// <nil>
	// true
}

func cipherOf(t *testing.T, current byte, older ...byte) storage.Cipher {
	t.Helper()
	var keys [][]byte
	for _, b := range older {
		keys = append(keys, bytes.Repeat([]byte{b}, 32))
	}
	c, err := storage.AESGCM(bytes.Repeat([]byte{current}, 32), keys...)
	require.NoError(t, err)
	return c
}

// conforms runs the suite on d, plain and encrypted. Encryption has no part in paging, so that list is short.
func conforms(t *testing.T, d storage.Driver, opts ...storagetest.Option) {
	t.Run("plain", func(t *testing.T) { storagetest.Run(t, d, opts...) })
	t.Run("encrypted", func(t *testing.T) {
		storagetest.Run(t, storage.Encrypted(d, cipherOf(t, 1)), append(opts, storagetest.WithListSize(20))...)
	})
}

func put(t *testing.T, d storage.Driver, key storage.Key, data string) string {
	t.Helper()
	version, err := d.Put(t.Context(), storage.Entry{Key: key, Data: []byte(data)})
	require.NoError(t, err)
	return version
}

func head(namespace string) storage.Key {
	return storage.Key{Namespace: namespace, Bucket: "releases", Name: "web"}
}

// noVerdict asserts an error that says nothing of whether the entry exists.
func noVerdict(t *testing.T, err error, text string) {
	t.Helper()
	assert.ErrorContains(t, err, text)
	assert.NotErrorIs(t, err, storage.ErrNotFound)
	assert.NotErrorIs(t, err, storage.ErrConflict)
}

func TestMemory(t *testing.T) {
	t.Parallel()
	conforms(t, storage.Memory())
}

func TestKeyStringIsSafeToPrint(t *testing.T) {
	assert.Equal(t, "shop/a%2Fb/%1B%5B31m%0A", storage.Key{Namespace: "shop", Bucket: "a/b", Name: "\x1b[31m\n"}.String())
}
