package storage

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDirWaitForTheLockEndsWithTheContext(t *testing.T) {
	root := t.TempDir()
	holder, key := Dir(root).(*dir), Key{Namespace: "shop", Bucket: "releases", Name: "web"}
	require.NoError(t, holder.locked(t.Context(), func(*os.File) error {
		for _, d := range []Driver{holder, Dir(root)} {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			_, err := d.Put(ctx, Entry{Key: key})
			cancel()
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
		return nil
	}))
	_, err := holder.Put(t.Context(), Entry{Key: key})
	assert.NoError(t, err)
}
