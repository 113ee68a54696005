package record

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

func TestNoChangedBitOfAHeadGoesUnnoticed(t *testing.T) {
	t.Run("format 1", func(t *testing.T) { changeEachBit(t, Source{}) })
	t.Run("format 2", func(t *testing.T) { changeEachBit(t, Source{KeepsGenerated: true}) })
}

func changeEachBit(t *testing.T, source Source) {
	s := newStore()
	l := hold(t, s)
	state := stateOf(put(t, l, nil))
	state.Revisions[0].HasHooks, state.Revisions[0].Description, state.Revisions[0].Source = true, "<é>\xff", source
	require.NoError(t, l.Save(t.Context(), state))
	require.NoError(t, l.Release(t.Context()))
	e, err := s.Driver.Get(t.Context(), s.headKey(web()))
	require.NoError(t, err)
	whole := storedHead(t, s)
	for bit := range 8 * len(e.Data) {
		e.Data[bit/8] ^= 1 << (bit % 8)
		if head, err := s.decode(e); err == nil {
			head.summed = true // a bit in the name of the sum makes it an older program's head, with the same contents
			require.Equal(t, whole, head, "%s", e.Data)
		} else {
			require.ErrorIs(t, err, release.ErrDamaged, "%s", e.Data)
			require.ErrorContains(t, err, "the head of release shop/web")
			require.ErrorContains(t, err, "repair the release")
		}
		e.Data[bit/8] ^= 1 << (bit % 8)
	}
}

func TestSalvagedHeadIsReplacedAndItsChunksCollected(t *testing.T) {
	for _, garbled := range []bool{true, false} {
		ctx, s := t.Context(), newStore()
		head, err := s.Salvage(ctx, web())
		require.NoError(t, err)
		require.NoError(t, head.Damage)
		l := hold(t, s)
		require.NoError(t, l.Save(ctx, stateOf(put(t, l, nil))))
		require.NoError(t, l.Release(ctx))
		require.NoError(t, s.Driver.Delete(ctx, s.headKey(web()), ""))
		if garbled {
			_, err = s.Driver.Put(ctx, storage.Entry{Key: s.headKey(web()), Data: []byte("{")})
			require.NoError(t, err)
		}

		head, err = s.Salvage(ctx, web())
		require.NoError(t, err)
		require.ErrorIs(t, head.Damage, release.ErrDamaged)
		l, err = s.Acquire(ctx, head, Claim{Term: term})
		require.NoError(t, err)
		require.NoError(t, l.Release(ctx))
		assert.Empty(t, storedChunks(t, s))
		assert.False(t, storedHead(t, s).Exists())
	}
}

func TestRecoverSortsOutTheChunks(t *testing.T) {
	ctx, s := t.Context(), newStore()
	l := hold(t, s)
	noise := make([]byte, 2*storage.MaxEntrySize+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var want Remains
	for range 9 { // so that sequences reach two digits
		want.Contents = append(want.Contents, put(t, l, []byte("{}")))
	}
	// An inventory is written at the same time as a revision, and so lands between its chunks.
	large, err := l.Write(ctx, func(w io.Writer) (err error) {
		_, _ = io.Copy(w, bytes.NewReader(noise[:len(noise)*3/4]))
		want.Inventory, _ = WriteInventory(ctx, l, Inventory{})
		_, err = w.Write(noise[len(noise)*3/4:])
		return err
	})
	require.NoError(t, err)
	want.Contents = append(want.Contents, large)
	torn := put(t, l, noise)
	require.NoError(t, s.Driver.Delete(ctx, s.chunkKey(web(), torn.Chunks[1].Name), ""))
	want.Unreadable = []string{torn.Chunks[0].Name, torn.Chunks[2].Name}

	head := &Head[Release]{Key: web()}
	got, err := Recover(ctx, s, head)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.Equal(t, l.Head().ID, head.ID)
	assert.Greater(t, head.Epoch, l.Head().Epoch)
}
