package pack

import (
	"crypto/sha256"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTableKeepsEveryPlaceAndBoundsItsMemory(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	keyOf := func(i uint32) key {
		sum := sha256.Sum256([]byte(strconv.Itoa(int(i))))
		return key(sum[:])
	}
	const n = 3*inMemory + 100 // so that its file grows once
	var index table
	for i := range uint32(n) {
		require.NoError(t, index.set(keyOf(i), place{i, i, 1}))
		if i == inMemory+1 {
			require.NoError(t, index.set(keyOf(0), place{7, 7, 7}))
		}
	}
	require.Less(t, len(index.small), inMemory)
	for i := uint32(0); i < n+1000; i += 7 {
		want := place{i, i, 1}
		if i == 0 {
			want = place{7, 7, 7}
		}
		got, has, err := index.get(keyOf(i))
		require.NoError(t, err)
		require.Equal(t, i < n, has, i)
		require.True(t, !has || got == want, i)
	}
	index.close()
	left, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Empty(t, left)
}
