package volume

import (
	"archive/tar"
	"context"
	"io"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/data"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/session"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// meter reports one claim's progress in bytes.
type meter struct {
	session *session.Session
	claim   kube.Ref
	// did is such as "saved". total is zero until it is known.
	did   string
	total int64
	last  time.Time
}

// reporter returns a function for the bytes so far, which passes on the first and then one every second.
func (m *meter) reporter(ctx context.Context) func(int64) {
	return func(bytes int64) {
		if time.Since(m.last) >= time.Second && bytes != m.total {
			m.emit(ctx, bytes)
		}
	}
}

func (m *meter) finish(ctx context.Context, total int64) {
	m.total = total
	m.emit(ctx, total)
}

func (m *meter) emit(ctx context.Context, bytes int64) {
	text := m.did + " " + data.Bytes(bytes)
	if m.last = time.Now(); bytes < m.total {
		text += " of " + data.Bytes(m.total)
	}
	m.session.Emit(ctx, release.Event{Type: release.EventBytes, Ref: m.claim, Message: text, Bytes: bytes, TotalBytes: m.total})
}

// join writes a stored volume as a tar stream, and reports its progress.
func (m *meter) join(ctx context.Context, from data.Source, to io.Writer, visit func(*tar.Header)) error {
	m.total = from.Size
	err := pack.Join(ctx, from, to, visit, m.reporter(ctx))
	if err == nil {
		m.finish(ctx, from.Size)
	}
	return err
}

func (mover) Verify(ctx context.Context, s *session.Session, from data.Source) (data.Contents, error) {
	c := data.Contents{Owners: map[data.Owner]string{}}
	m := &meter{session: s, claim: from.Ref(), did: "verified"}
	err := m.join(ctx, from, io.Discard, func(h *tar.Header) {
		if owner := (data.Owner{User: int64(h.Uid), Group: int64(h.Gid)}); h.Name != pack.Root && c.Owners[owner] == "" {
			c.Owners[owner] = h.Name
		}
		if h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock {
			c.Device = h.Name
		}
	})
	return c, err
}

func (mover) Export(ctx context.Context, s *session.Session, from data.Source, open func(int64) (io.Writer, error)) error {
	length, err := pack.Length(ctx, from)
	if err != nil {
		return err
	}
	to, err := open(length)
	if err != nil {
		return err
	}
	return (&meter{session: s, claim: from.Ref(), did: "exported"}).join(ctx, from, to, func(*tar.Header) {})
}

type importer struct {
	*pack.Writer
	session *session.Session
}

func (mover) Import(ctx context.Context, s *session.Session, sink data.Sink) (data.Importer, error) {
	w, err := pack.NewWriter(ctx, sink)
	return importer{w, s}, err
}

func (i importer) Add(ctx context.Context, declared data.Summary, stream io.Reader, limit int64) (data.Volume, error) {
	m := &meter{session: i.session, claim: declared.Ref(), did: "imported", total: declared.Size}
	v, err := i.Writer.Add(ctx, declared, stream, limit, m.reporter(ctx))
	switch {
	case errors.Is(err, tar.ErrHeader), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, tar.ErrFieldTooLong):
		return v, errs.Invalid("it is not a whole tar: %v", err)
	case err != nil:
		return v, err
	case v.Summary != declared:
		return v, errs.Invalid("it holds %d files of %d bytes, and the archive's header says %d of %d", v.Files, v.Size, declared.Files, declared.Size)
	}
	m.finish(ctx, v.Size)
	return v, nil
}
