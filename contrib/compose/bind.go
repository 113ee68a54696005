package compose

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/contrib/internal/limit"
)

// mountBind mounts a copy of the project's files, or else a claim. Both are named after the path, so services that
// bind the same one share them.
func (s service) mountBind(pod *corev1.PodSpec, at corev1.VolumeMount, source string) {
	if strings.HasPrefix(source, "/") || strings.HasPrefix(source, "~") || strings.HasPrefix(source, `\`) || strings.Index(source, ":") == 1 {
		s.fail("volumes", "%s is a path on the host, which a cluster does not share: use a named volume, or a path inside the project", source)
		return
	}
	clean := path.Clean(filepath.ToSlash(source))
	name, owner := objectName("bind-"+strings.ReplaceAll(clean, "../", "up-")), "the bind "+clean
	b := boundFiles{top: clean, content: map[string][]byte{}, private: s.private}
	if filepath.IsLocal(clean) && s.budget.Err() == nil {
		if err := b.read(s.dir); err != nil {
			s.fail("volumes", "%s cannot become a ConfigMap: %v: put the files in the image, or use a named volume", source, err)
			return
		}
	}
	_ = s.budget.Spend(int(b.size), len(b.items))
	for _, skipped := range b.skipped {
		s.warn("volumes", "%s is left out of the ConfigMap %s, since it may hold secrets: use env_file or secrets", skipped, name)
	}
	if len(b.items) == 0 {
		s.warn("volumes", "%s holds no file of the project, so it becomes the empty claim %s", source, name)
		s.mountClaim(pod, at, s.addClaim(name, owner))
		makeWritable(pod, at)
		return
	}
	if !at.ReadOnly {
		s.warn("volumes", "%s becomes the ConfigMap %s, which is read-only: add :ro, or use a named volume for data", source, name)
	}
	if s.reserve("volumes", "ConfigMap", name, owner) {
		s.add(configMap(name, b.content))
	}
	if at.ReadOnly = true; b.isFile {
		at.SubPath = b.items[0].Path
	}
	mount(pod, at, fromConfigMap(name, b.items...))
}

// privateFiles returns the env files and the files of secrets, by their paths in the project. A bind of a folder
// above them must not copy them into a ConfigMap, whose content shows in diffs.
func (p *project) privateFiles() map[string]bool {
	private := map[string]bool{}
	add := func(name string) {
		if rel, err := filepath.Rel(p.WorkingDir, resolve(p.WorkingDir, name)); err == nil {
			private[filepath.ToSlash(rel)] = true
		}
	}
	for _, config := range p.AllServices() {
		for _, file := range config.EnvFiles {
			add(file.Path)
		}
	}
	for _, secret := range p.Secrets {
		add(secret.File)
	}
	return private
}

// boundFiles are the files at or below top, as a ConfigMap holds them.
type boundFiles struct {
	top     string
	private map[string]bool
	isFile  bool
	content map[string][]byte
	items   []corev1.KeyToPath
	skipped []string
	size    int64
}

func (b *boundFiles) read(projectDir string) error {
	// A root keeps a symbolic link from copying something outside the project into the cluster.
	root, err := os.OpenRoot(projectDir)
	if err != nil {
		return errors.WithStack(err)
	}
	defer func() { _ = root.Close() }()
	if _, err := root.Stat(b.top); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.WithStack(fs.WalkDir(root.FS(), b.top, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name != b.top && entry.Name() == ".git" && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir():
			return nil
		case name != b.top && (entry.Name() == ".env" || strings.HasPrefix(entry.Name(), ".env.") || b.private[name]):
			b.skipped = append(b.skipped, name)
			return nil
		}
		return b.add(root, name)
	}))
}

func (b *boundFiles) add(root *os.Root, name string) error {
	info, err := root.Stat(name)
	if err != nil {
		return errors.WithStack(err)
	}
	if !info.Mode().IsRegular() {
		return errors.Errorf("%s is not a regular file", name)
	}
	if b.size += info.Size() + int64(len(name)); b.size > limit.ComposeBytes {
		return errors.Errorf("it is over the limit of %d MiB", limit.ComposeBytes>>20)
	}
	item := corev1.KeyToPath{Path: strings.TrimPrefix(name, b.top+"/")}
	if b.isFile = name == b.top; b.isFile {
		item.Path = path.Base(name)
	}
	if item.Key = item.Path; len(validation.IsConfigMapKey(item.Key)) > 0 {
		item.Key = cmp.Or(objectName(item.Path), "file") + "-" + digest(item.Path)
	}
	if info.Mode()&0o100 != 0 {
		item.Mode = new(int32(0o755))
	}
	b.items = append(b.items, item)
	b.content[item.Key], err = root.ReadFile(name)
	return errors.WithStack(err)
}
