// Package archive reads packages, from archives and folders, into memory. It never writes a file,
// so no entry can land outside a folder, and it stops at a size limit.
package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/pkg/errors"
)

// MaxSize is the most that one package may hold, packed or unpacked. It is the limit that Helm sets.
const MaxSize = 100 << 20

// entryCost makes a flood of empty entries, or a loop of links, use up the limit too.
const entryCost = 512

// ErrTooLarge means that a package holds more than MaxSize.
var ErrTooLarge = errors.Errorf("larger than the limit of %d MiB", MaxSize>>20)

// Files maps clean, relative, slash-separated names to contents.
type Files map[string][]byte

// Reader reads the parts of one package, which share one limit. The zero value is ready to use.
type Reader struct{ used int64 }

func (r *Reader) charge(size int64) error {
	if size > MaxSize-entryCost-r.used {
		return ErrTooLarge
	}
	r.used += size + entryCost
	return nil
}

// Unpack returns the regular files of a gzipped tar archive. Links and devices are left out.
func (r *Reader) Unpack(data []byte) (Files, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, errors.Wrap(err, "not a gzipped archive")
	}
	// The tar reader swallows extended headers, so they are bounded here and not by charge.
	limited := &io.LimitedReader{R: unzipped, N: 2 * MaxSize}
	files, err := r.entries(tar.NewReader(limited))
	if err == nil {
		// The checksum is at the end, past the last entry. Some tools pad the file after it.
		if _, err = io.Copy(io.Discard, limited); errors.Is(err, gzip.ErrHeader) {
			err = nil
		}
		err = errors.Wrap(err, "damaged archive")
	}
	if limited.N == 0 {
		return nil, ErrTooLarge
	}
	if err != nil {
		return nil, err
	}
	return files, nil
}

func (r *Reader) entries(entries *tar.Reader) (Files, error) {
	files := Files{}
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, errors.Wrap(err, "damaged archive")
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		name := path.Clean(strings.ReplaceAll(header.Name, `\`, "/"))
		if !fs.ValidPath(name) || strings.Index(name, ":/") == 1 {
			return nil, errors.Errorf("archive entry %.200q is outside the archive's folder", header.Name)
		}
		if err := r.charge(min(max(header.Size, 0), MaxSize) + int64(len(header.Name))); err != nil {
			return nil, err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		// The name may be part of a larger header, which it would keep in memory.
		name = strings.Clone(name)
		files[name] = make([]byte, header.Size)
		if _, err := io.ReadFull(entries, files[name]); err != nil {
			return nil, errors.Wrapf(err, "damaged archive: %.200q", name)
		}
	}
}

// Folder returns the files under dir, but for the files and folders that skip accepts. It follows links,
// because charts and modules in one repository often share parts that way.
func (r *Reader) Folder(fsys fs.FS, dir string, skip func(name string, info fs.FileInfo) bool) (Files, error) {
	files := Files{}
	var walk func(folder string) error
	walk = func(folder string) error {
		entries, err := fs.ReadDir(fsys, path.Join(dir, folder))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			name := path.Join(folder, entry.Name())
			info, err := fs.Stat(fsys, path.Join(dir, name))
			if err != nil {
				if link, linkErr := entry.Info(); linkErr == nil && skip(name, link) {
					continue
				}
				return err
			}
			if skip(name, info) {
				continue
			}
			if err = r.charge(info.Size()); err != nil {
				return err
			}
			switch {
			case info.IsDir():
				err = walk(name)
			case info.Mode().IsRegular():
				files[name], err = fs.ReadFile(fsys, path.Join(dir, name))
			default:
				err = errors.Errorf("%s is not a regular file", name)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	if err := walk("."); err != nil {
		return nil, err
	}
	return files, nil
}

// ReadAll is io.ReadAll up to MaxSize.
func ReadAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if len(data) > MaxSize {
		return nil, ErrTooLarge
	}
	return data, err
}
