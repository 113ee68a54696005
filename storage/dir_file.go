package storage

import (
	"bufio"
	"context"
	stderrors "errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/retry"
)

const (
	// fileFormat starts an entry's file. The version, the size of the data and the key follow on the same line.
	fileFormat    = "davit-entry-1"
	maxHeaderSize = 1 << 20
	lockName      = ".lock"
	stagingName   = ".staging"
	// abandonedAfter is the age at which a staged file can only be the remains of a crash.
	abandonedAfter = 24 * time.Hour
	lockPoll       = 2 * time.Millisecond
)

var laterFormat = regexp.MustCompile(`^davit-entry-([2-9]|[1-9][0-9]+) `)

// locked runs f while no other writer, in any process, can. The system frees the lock of a process that dies.
func (d *dir) locked(ctx context.Context, f func(lock *os.File) error) error {
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	file, err := os.OpenFile(filepath.Join(d.root, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return errors.Wrap(err, "lock the storage folder")
	}
	defer func() { _ = file.Close() }()
	for {
		ok, err := tryLock(file)
		if err != nil {
			return errors.Wrapf(err, "lock %s", file.Name())
		}
		if ok {
			defer unlock(file)
			return f(file)
		}
		if retry.Sleep(ctx, lockPoll) != nil {
			return errors.Wrapf(ctx.Err(), "wait for the lock on %s", file.Name())
		}
	}
}

// stage writes e to a new file on the disk, ready to be renamed.
func (d *dir) stage(e Entry) (string, error) {
	folder := filepath.Join(d.root, stagingName)
	if err := makeDir(folder); err != nil {
		return "", err
	}
	d.swept.Do(func() { sweep(folder) })
	file, err := os.OpenFile(filepath.Join(folder, e.Version), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	header := strings.Join([]string{fileFormat, e.Version, strconv.Itoa(len(e.Data)), e.Key.String()}, " ") + "\n"
	_, err = d.writeAt(file, append([]byte(header), e.Data...), 0)
	if err = stderrors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}

// sweep removes what crashed writers left. It only frees space, so a failure does not matter.
func sweep(folder string) {
	files, _ := os.ReadDir(folder)
	for _, f := range files {
		if info, err := f.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(folder, f.Name()))
		}
	}
}

// readShared is read for a caller that does not hold the lock.
func (d *dir) readShared(ctx context.Context, path string, withData bool) (e Entry, err error) {
	if err := ctx.Err(); err != nil {
		return Entry{}, err
	}
	if !readersLock {
		return d.read(path, withData)
	}
	err = d.locked(ctx, func(*os.File) (err error) {
		e, err = d.read(path, withData)
		return err
	})
	return e, err
}

// version returns the version of an entry, even of a damaged one.
func (d *dir) version(path string) (string, error) {
	e, err := d.read(path, false)
	if errors.Is(err, ErrDamaged) {
		err = nil
	}
	return e.Version, err
}

func (d *dir) read(path string, withData bool) (Entry, error) {
	file, err := os.Open(path)
	if err != nil {
		return Entry{}, errors.WithStack(err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return Entry{}, errors.WithStack(err)
	}
	header, err := bufio.NewReader(io.LimitReader(file, maxHeaderSize)).ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return Entry{}, errors.WithStack(err)
	}
	fields := strings.Fields(header)
	if laterFormat.MatchString(header) {
		return Entry{}, errors.Errorf("%s is of a newer format: if no newer davit uses the folder, it is damaged and can be deleted", path)
	}
	garbled := Entry{Version: digest(header + info.ModTime().String())}
	if len(fields) != 4 || fields[0] != fileFormat {
		return garbled, errors.Wrapf(ErrDamaged, "%s is not a davit entry", path)
	}
	key, ok := parseKey(fields[3])
	if !ok || d.path(key) != path {
		return garbled, errors.Wrapf(ErrDamaged, "%s holds another entry than its path says, as if it was moved or copied", path)
	}
	e := Entry{Key: key, Version: fields[1]}
	if !withData {
		return e, nil
	}
	size := info.Size() - int64(len(header))
	if strconv.FormatInt(size, 10) != fields[2] {
		return e, errors.Wrapf(ErrDamaged, "%s has %d bytes of data and should have %q", path, size, fields[2])
	}
	e.Data = make([]byte, size)
	if _, err := file.ReadAt(e.Data, int64(len(header))); err != nil {
		return Entry{}, errors.Wrapf(err, "read %s", path)
	}
	return e, nil
}

// children lists the files or the folders in a folder that may be absent, without what editors and file managers
// drop there.
func children(folder string, folders bool) ([]string, error) {
	files, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, f := range files {
		name := f.Name()
		wanted := f.IsDir() == folders || f.Type() == fs.ModeSymlink
		if wanted && !reservedName.MatchString(name) && plain(strings.TrimPrefix(name, "_"), maxPlainSegment) {
			paths = append(paths, filepath.Join(folder, name))
		}
	}
	return paths, nil
}

// makeDir is a durable os.MkdirAll.
func makeDir(path string) error {
	_, err := os.Stat(path)
	parent := filepath.Dir(path)
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

// removeIfEmpty leaves a symbolic link alone, which os.Remove would take whatever is behind it.
func removeIfEmpty(folder string) {
	if info, err := os.Lstat(folder); err == nil && info.IsDir() {
		_ = os.Remove(folder)
	}
}
