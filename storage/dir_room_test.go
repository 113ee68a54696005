package storage

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// onDisk returns a driver whose files may take so many bytes together.
func onDisk(root string, capacity int64, failure error) Driver {
	d := Dir(root).(*dir)
	d.writeAt = func(f *os.File, data []byte, offset int64) (int, error) {
		room := capacity
		_ = filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				room -= info.Size()
			}
			return nil
		})
		n, err := f.WriteAt(data[:min(int64(len(data)), room)], offset)
		if err == nil && n < len(data) {
			err = &fs.PathError{Op: "write", Path: f.Name(), Err: failure}
		}
		return n, err
	}
	return d
}

func TestDirOnAFullDisk(t *testing.T) {
	t.Parallel()
	for _, failure := range []error{syscall.ENOSPC, syscall.EDQUOT} {
		ctx, root := t.Context(), t.TempDir()
		d, head := onDisk(root, 2*reserveSize, failure), Entry{Key: Key{"shop", "backups", "nightly"}, Data: make([]byte, 4<<10)}
		var err error
		head.Version, err = d.Put(ctx, head)
		require.NoError(t, err)
		fill := func() {
			for size, i := 64<<10, 0; size > 0; i++ {
				_, err := d.Put(ctx, Entry{Key: Key{"shop", "backup.nightly", head.Version + strconv.Itoa(i)}, Data: make([]byte, size)})
				if err != nil {
					require.ErrorIs(t, err, failure)
					require.ErrorContains(t, err, "backup.NAME/NAMESPACE in "+root)
					size /= 16
				}
			}
		}
		for range 3 {
			fill()
			head.Version, err = d.Put(ctx, head)
			require.NoError(t, err, "new entries never take the room that a lock needs")
		}
		head.Data = make([]byte, 2*reserveSize)
		_, err = d.Put(ctx, head)
		assert.ErrorContains(t, err, "the disk is full")
		assert.NoError(t, d.Delete(ctx, head.Key, head.Version))
	}
}
