package backup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

const (
	sampleIndex  = `{"kind":"Service","namespace":"a","name":"b"}` + "\n"
	sampleObject = `{"apiVersion":"v1","kind":"Service","metadata":{"namespace":"a","name":"b","uid":"u","labels":{"davit.dev/release":"web"},` +
		`"managedFields":[{"manager":"m","fieldsV1":{"f:spec":{"f:clusterIP":{}}}}]},"spec":{"ports":[{"port":1,"nodePort":2}]},"status":{"a":1}}` + "\n"
	sampleHistory   = `{"revisions":[{"number":1,"status":"deployed"}],"contents":{"1":2}}`
	sampleInventory = `{"entries":[{"kind":"Service","namespace":"a","name":"b"}]}`
	sampleContents  = `{"stages":[""]}{}` + sampleObject
)

// forge stores any bytes as a backup's blobs, with the right checksums. The last three are a release's parts.
func forge(t testing.TB, change func(*state), texts ...string) *Backup {
	t.Helper()
	ctx, driver := t.Context(), storage.Memory()
	b := &Backup{key: release.Key{Namespace: "a", Name: "b"}, settings: opt.Defaults(), store: record.Store[state]{Driver: driver, Kind: record.KindBackup}}
	b.settings.BackupStorage = driver
	lock, err := b.store.Acquire(ctx, &record.Head[state]{Key: b.key}, record.Claim{Term: time.Hour})
	require.NoError(t, err)
	blobs := make([]record.Blob, len(texts))
	for i, text := range texts {
		blobs[i], err = lock.Write(ctx, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return err
		})
		require.NoError(t, err)
	}
	s := state{Index: blobs[0], Objects: blobs[1], Releases: []savedRelease{{Namespace: "a", Name: "web", Parts: blobs[2:]}}}
	s.Count = strings.Count(texts[0], "\n")
	change(&s)
	require.NoError(t, errors.Join(lock.Save(ctx, s), lock.Release(ctx)))
	return b
}

func TestVerifyRefusesWhatIsPastALimitOrOutOfPlace(t *testing.T) {
	t.Parallel()
	same := func(*state) {}
	for _, c := range []struct {
		want                    string
		change                  func(*state)
		index, objects, history string
	}{
		{"", same, sampleIndex, sampleObject, sampleHistory},
		{"limit of 250000 objects", func(s *state) { s.Count = maxObjects + 1 }, sampleIndex, sampleObject, sampleHistory},
		{"limit of 4 GiB", func(s *state) { s.Objects.Size = maxSize }, sampleIndex, sampleObject, sampleHistory},
		{"limit of 4 GiB", func(s *state) { s.Objects.Size = -1 }, sampleIndex, sampleObject, sampleHistory},
		{"not of the recorded size", func(s *state) { s.Objects.Size = 10 }, sampleIndex, sampleObject, sampleHistory},
		{"over the limit of 268435456", func(s *state) { s.Releases[0].Parts[partContents].Size = 1 << 30 }, sampleIndex, sampleObject, sampleHistory},
		{"over the limit of 8388608", same, sampleIndex, strings.Repeat(" ", maxObjectSize) + sampleObject, sampleHistory},
		{"over the limit of 1024", same, strings.Repeat(" ", maxEntrySize) + sampleIndex, sampleObject, sampleHistory},
		{"entry 2 of the index", same, sampleIndex + sampleIndex, sampleObject + sampleObject, sampleHistory},
		{"ends early", same, sampleIndex, "", sampleHistory},
		{"more than the head says", same, sampleIndex, sampleObject + sampleObject, sampleHistory},
		{"not where the index has it", same, sampleIndex, "{}\n", sampleHistory},
		{"out of place", same, sampleIndex, sampleObject, strings.Replace(sampleHistory, `"1":2`, `"1":3`, 1)},
		{"out of place", same, sampleIndex, sampleObject, strings.Replace(sampleHistory, `"1":2`, ``, 1)},
	} {
		_, err := forge(t, c.change, c.index, c.objects, c.history, sampleInventory, sampleContents).Verify(t.Context())
		if c.want == "" {
			require.NoError(t, err)
			continue
		}
		assert.ErrorIs(t, err, release.ErrDamaged, c.want)
		assert.ErrorContains(t, err, c.want)
	}
}

// BenchmarkRefuseBackup verifies stored backups that are past a limit, whatever their heads say.
func BenchmarkRefuseBackup(b *testing.B) {
	// A gzip stream may be any number of streams in a row, so repeating the chunks repeats the contents.
	repeated := func(s *state) { s.Objects.Chunks, s.Objects.Size = slices.Repeat(s.Objects.Chunks, 1024), maxSize/2 }
	var index strings.Builder
	for i := range maxObjects + 1 {
		fmt.Fprintf(&index, `{"kind":"Service","name":"%d"}`+"\n", i)
	}
	for _, c := range []struct {
		name           string
		change         func(*state)
		index, objects string
	}{
		{"declared size", func(s *state) { s.Objects.Size = maxSize + 1 }, sampleIndex, sampleObject},
		{"declared count", func(*state) {}, index.String(), sampleObject},
		{"undeclared count", func(s *state) { s.Count = maxObjects }, index.String(), sampleObject},
		{"one object of 16 GiB", repeated, sampleIndex, strings.Repeat(" ", 16<<20)},
		{"16 GiB after the last object", repeated, sampleIndex, sampleObject + strings.Repeat(" ", 16<<20)},
		{"nesting", func(*state) {}, sampleIndex, strings.Repeat(`{"a":`, 1<<20) + "0" + strings.Repeat("}", 1<<20) + "\n"},
	} {
		b.Run(c.name, func(b *testing.B) {
			forged := forge(b, c.change, c.index, c.objects, sampleHistory, sampleInventory, sampleContents)
			for b.Loop() {
				_, err := forged.Verify(b.Context())
				require.ErrorIs(b, err, release.ErrDamaged)
			}
		})
	}
}

// FuzzDecode goes as far as a restore does before its first request.
func FuzzDecode(f *testing.F) {
	f.Add(`{"count":1,"objects":{}}`, sampleIndex, sampleObject, sampleHistory, sampleInventory, sampleContents)
	f.Add(`{}`, strings.ReplaceAll(sampleIndex, "Service", "Pod"), strings.ReplaceAll(sampleObject, "Service", "Pod"), sampleHistory, sampleInventory, sampleContents)
	f.Fuzz(func(t *testing.T, head, index, objects, history, inventory, contents string) {
		b := forge(t, func(s *state) { _ = json.Unmarshal([]byte(head), s) }, index, objects, history, inventory, contents)
		_, verifyErr := b.Verify(t.Context())
		_, _, err := b.prepare(t.Context(), nil, &opt.Settings{Restoring: opt.Restoring{NamespaceMap: map[string]string{"a": "c"}}})
		if verifyErr != nil {
			require.Error(t, err, "a restore refuses what Verify does")
			require.True(t, errors.Is(verifyErr, release.ErrDamaged) || errors.Is(verifyErr, release.ErrNotFound), verifyErr)
		}
	})
}
