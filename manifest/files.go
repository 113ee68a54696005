package manifest

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/errors"
)

// Path reads files, and folders with all that is below them. In a folder it takes the files that end in .yaml,
// .yml or .json, in any letter case and in the order of their names. It follows symbolic links, and passes
// over names that start with a dot. A file that is named outright is read whatever its name.
func Path(paths ...string) Source {
	return &fileSource{fsys: hostFS{}, join: filepath.Join, paths: slices.Clone(paths)}
}

// FS is Path for a file system such as an embed.FS. With no paths it reads the whole of it.
func FS(fsys fs.FS, paths ...string) Source {
	s := &fileSource{fsys: fsys, join: path.Join}
	for _, name := range paths {
		s.paths = append(s.paths, path.Clean(name))
	}
	if len(paths) == 0 {
		s.paths = []string{"."}
	}
	return s
}

// YAML reads the YAML or JSON documents in data, which must not change afterwards.
func YAML(data []byte) Source {
	return SourceFunc(func(ctx context.Context, _ Input) (*Bundle, error) {
		var l loader
		if err := l.addFile("<input>", data); err != nil {
			return nil, err
		}
		return l.bundle(ctx)
	})
}

func (l *loader) bundle(ctx context.Context) (*Bundle, error) {
	objects, warnings, err := l.objects(ctx)
	if err != nil {
		return nil, err
	}
	return NewBundle(objects, warnings...), nil
}

// hostFS takes the system's own paths, absolute ones and .. included, which os.DirFS does not.
type hostFS struct{}

func (hostFS) Open(name string) (fs.File, error)     { return os.Open(name) }
func (hostFS) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

type fileSource struct {
	fsys  fs.FS
	join  func(...string) string
	paths []string

	// pipes holds what was read from each pipe, which cannot be read again for the next rendering.
	pipes sync.Map
}

func (s *fileSource) Render(ctx context.Context, _ Input) (*Bundle, error) {
	if s.fsys == nil || len(s.paths) == 0 {
		return nil, invalid(Origin{}, "there is nothing to read: name a file or folder")
	}
	w := walker{fileSource: s}
	for _, name := range s.paths {
		before := w.files + len(w.problems)
		if err := w.visit(ctx, name, nil); err != nil {
			return nil, err
		}
		if w.files+len(w.problems) == before {
			w.failf(Origin{File: name}, "the folder holds no .yaml, .yml or .json file: check the path")
		}
	}
	return w.bundle(ctx)
}

// walker feeds one rendering's files to its loader.
type walker struct {
	*fileSource
	loader
	files, folders int
}

// visit reads a file or folder that lies below the given folders. It fails only if the walk must stop.
func (w *walker) visit(ctx context.Context, name string, parents []fs.FileInfo) error {
	if err := ctx.Err(); err != nil {
		return errors.Wrap(err, "read manifests")
	}
	named := len(parents) == 0
	info, err := fs.Stat(w.fsys, name)
	switch {
	case err == nil && info.IsDir():
		return w.folder(ctx, name, info, parents)
	case !named && !isManifestName(name):
		return nil
	case err != nil:
		w.add(fileError(name, err))
		return nil
	case !named && !info.Mode().IsRegular():
		w.failf(Origin{File: name}, "this is not a regular file: move it out of the folder")
		return nil
	}
	read := func() ([]byte, error) { return readFile(w.fsys, name, maxBytes) }
	if !info.Mode().IsRegular() {
		once, _ := w.pipes.LoadOrStore(name, sync.OnceValues(read))
		read = once.(func() ([]byte, error))
	}
	data, err := read()
	if err != nil {
		return err
	}
	if w.files++; w.files > maxDocuments {
		return &Error{Origin: Origin{File: name}, Err: tooMany(maxDocuments, "files")}
	}
	if len(bytes.TrimSpace(data)) == 0 {
		// A failed export leaves such a file, and its objects would be pruned.
		w.warnf(Origin{File: name}, "the file is empty")
	}
	return w.addFile(name, data)
}

func (w *walker) folder(ctx context.Context, name string, info fs.FileInfo, parents []fs.FileInfo) error {
	// A link back to a folder that is being read adds nothing.
	if slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
		return nil
	}
	if w.folders++; w.folders > maxObjects {
		return &Error{Origin: Origin{File: name}, Err: tooMany(maxObjects, "folders")}
	}
	if len(parents) > maxDepth {
		return &Error{Origin: Origin{File: name}, Err: tooDeep()}
	}
	entries, err := fs.ReadDir(w.fsys, name)
	if err != nil {
		w.add(fileError(name, err))
	}
	parents = append(parents, info)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || (entry.Type().IsRegular() && !isManifestName(entry.Name())) {
			continue
		}
		if err := w.visit(ctx, w.join(name, entry.Name()), parents); err != nil {
			return err
		}
	}
	return nil
}

func isManifestName(name string) bool {
	switch strings.ToLower(path.Ext(name)) {
	case ".yaml", ".yml", ".json":
		return true
	}
	return false
}

// readFile reads a file of at most limit bytes.
func readFile(fsys fs.FS, name string, limit int) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, fileError(name, err)
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, fileError(name, err)
	}
	if info.Size() > int64(limit) {
		return nil, fileError(name, tooManyBytes(limit))
	}
	content := bytes.NewBuffer(make([]byte, 0, max(info.Size(), 0)+bytes.MinRead))
	if _, err := content.ReadFrom(io.LimitReader(f, int64(limit)+1)); err != nil {
		return nil, fileError(name, err)
	}
	if content.Len() > limit {
		return nil, fileError(name, tooManyBytes(limit))
	}
	return content.Bytes(), nil
}

func fileError(name string, err error) error {
	if name == "" {
		return invalid(Origin{}, "a path is empty: name a file or folder")
	}
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		err = pathErr.Err
	}
	return &Error{Origin: Origin{File: name}, Err: err}
}
