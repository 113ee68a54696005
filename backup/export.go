package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"path"
	"reflect"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/data"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/session"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// The layout of an archive. Only the objects' files end in .yaml, so kubectl passes over the rest.
const (
	headerFile    = "davit-backup"
	objectsFolder = "objects"
	recordsFolder = "records"
	volumesFolder = "volumes"
)

// An object's file is at most fileGrowth times as long as its JSON, plus half of fileOverhead. The other half is for tar.
const (
	fileGrowth   = 8
	fileOverhead = 8 << 10
)

// header is an archive's first file.
type header struct {
	Format int `json:"format"`
	summary
	// Size is that of the backup before compression.
	Size     int64           `json:"size"`
	Releases []headerRelease `json:"releases,omitempty"`
	Volumes  []data.Summary  `json:"volumes,omitempty"`
}

type headerRelease struct {
	Namespace      string `json:"namespace"`
	Name           string `json:"name"`
	Revision       int    `json:"revision"`
	Parts          int    `json:"parts"`
	KeepsGenerated bool   `json:"keepsGenerated,omitempty"`
}

func (r headerRelease) file(part int) string {
	return path.Join(recordsFolder, r.Namespace, r.Name, fmt.Sprint(part))
}

func volumeFile(v data.Summary) string { return path.Join(volumesFolder, v.Namespace, v.Claim+".tar") }

// Export writes the backup to w as a tar.gz, with one file of plain YAML for each object and a tar for each
// volume, which needs volume.WithData. Secrets in it are not encrypted, whatever the storage. After an error, what was
// written is incomplete, and Import refuses it.
func (b *Backup) Export(ctx context.Context, w io.Writer) error {
	r, err := b.openCurrent(ctx)
	if err == nil {
		err = b.bounded(ctx, &b.settings, func(ctx context.Context) error { return b.explain(ctx, r, b.export(ctx, r, w)) })
	}
	return errors.WithMessagef(err, "export backup %s", b.key)
}

func (b *Backup) export(ctx context.Context, r *reader, w io.Writer) error {
	if w == nil {
		return errs.Invalid("the writer is nil")
	}
	mover, err := needMover(b.settings.Volumes, len(r.state.Volumes))
	if err != nil {
		return err
	}
	level := gzip.DefaultCompression
	if len(r.state.Volumes) > 0 {
		level = gzip.BestSpeed
	}
	zip, _ := gzip.NewWriterLevel(w, level) // fails only on a bad level
	out := tarWriter{Writer: tar.NewWriter(zip), created: r.state.Created}
	h := header{Format: r.state.Format(), summary: r.state.summary, Size: r.state.size()}
	for _, saved := range r.state.Releases {
		h.Releases = append(h.Releases, headerRelease{saved.Namespace, saved.Name, saved.Revision, len(saved.Parts), saved.KeepsGenerated})
	}
	for _, v := range r.state.Volumes {
		h.Volumes = append(h.Volumes, v.Summary)
	}
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	if err := out.add(headerFile, int64(len(text)), bytes.NewReader(text)); err != nil {
		return err
	}
	for i, saved := range r.state.Releases {
		for part, blob := range saved.Parts {
			if err := out.add(h.Releases[i].file(part), blob.Size, b.store.Open(ctx, b.key, blob)); err != nil {
				return err
			}
		}
	}
	taken := map[string]bool{}
	err = r.each(ctx, func(position int, obj *unstructured.Unstructured) error {
		data, err := encodeFile(obj.Object)
		if err != nil {
			return err
		}
		return out.add(fileOf(r.index[position], position, taken), int64(len(data)), bytes.NewReader(data))
	})
	if err != nil {
		return err
	}
	call := session.New(b.key, release.OperationExport, b.settings.Call)
	for _, from := range b.sources(b.key, r.state) {
		open := func(length int64) (io.Writer, error) { return out, out.begin(volumeFile(from.Summary), length) }
		if err := mover.Export(ctx, call, from, open); err != nil {
			return errors.WithMessagef(err, "the data of %s", from.Ref())
		}
	}
	return cmp.Or(out.Close(), zip.Close())
}

type tarWriter struct {
	*tar.Writer
	created time.Time
}

func (w tarWriter) begin(name string, size int64) error {
	return w.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.created})
}

func (w tarWriter) add(name string, size int64, contents io.Reader) error {
	if err := w.begin(name, size); err != nil {
		return err
	}
	_, err := io.Copy(w, contents)
	return err
}

// fileOf returns a path that every file system takes, and keeps apart from the others. Folders sort in the order
// of restoring.
func fileOf(ref kube.Ref, position int, taken map[string]bool) string {
	safe := func(s string) string {
		const longest = 200
		s = url.QueryEscape(s)
		return s[:min(len(s), longest)]
	}
	kind := strings.ToLower(ref.GroupKind().String())
	name := path.Join(objectsFolder, fmt.Sprintf("%d-%s", object.TierOf(ref), safe(kind)), safe(ref.Namespace), safe(ref.Name))
	if folded := strings.ToLower(name); taken[folded] {
		name = fmt.Sprintf("%s=%d", name, position)
	} else {
		taken[folded] = true
	}
	return name + ".yaml"
}

// encodeFile returns block YAML if that reads back as the same object. A few texts, such as a key "<<", do not, and
// deep nesting makes it too long: those objects are written in JSON's notation, which is YAML too.
func encodeFile(obj tree) ([]byte, error) {
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	// Past these, even finding out would take too much memory.
	const mostValues, mostIndentation = 250_000, 64 << 20
	if s := shapeOf(obj); s.values <= mostValues && s.indentation <= mostIndentation {
		if block, err := yaml.JSONToYAML(data); err == nil && len(block) <= min(maxObjectSize, fileGrowth*len(data)+fileOverhead/2) {
			if back, err := decodeFile("", block); err == nil && reflect.DeepEqual(back, obj) {
				return block, nil
			}
		}
	}
	var ascii bytes.Buffer
	for _, r := range string(data) {
		if (r >= 0x7f && r <= 0x9f) || (r >= 0xfeff && utf16.RuneLen(r) == 1) { // YAML refuses or folds these
			fmt.Fprintf(&ascii, `\u%04x`, r)
		} else {
			ascii.WriteRune(r)
		}
	}
	return append(ascii.Bytes(), '\n'), nil
}
