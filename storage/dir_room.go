package storage

import (
	"crypto/rand"
	"os"
	"syscall"

	"github.com/pkg/errors"
)

// reserveSize is the room that the lock file holds back. Deleting a record begins with replacing its head,
// which must work on a full disk.
const reserveSize = 256 << 10

func full(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// reserve makes the lock file as large as it should be, or as the disk allows.
func (d *dir) reserve(lock *os.File) {
	if info, err := lock.Stat(); err == nil && info.Size() < reserveSize {
		filler := make([]byte, reserveSize-info.Size())
		_, _ = rand.Read(filler) // zeros take no room on a file system that compresses
		_, _ = d.writeAt(lock, filler, info.Size())
	}
}

// advise adds to the error of a full disk what can be deleted.
func (d *dir) advise(err error) error {
	if !full(err) {
		return err
	}
	return errors.WithMessagef(err, "the disk is full: make room, for instance by deleting a backup that you can spare, "+
		"which is the file backups/NAMESPACE/NAME and the folder backup.NAME/NAMESPACE in %s", d.root)
}
