package backup_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	kjson "k8s.io/apimachinery/pkg/util/json"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

type file struct{ name, data string }

func tarOf(t require.TestingT, files ...file) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, f := range files {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: f.name, Size: int64(len(f.data))}))
		_, err := io.WriteString(w, f.data)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

func zipped(t require.TestingT, data []byte) []byte {
	var out bytes.Buffer
	zip, err := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	require.NoError(t, err)
	_, err = zip.Write(data)
	require.NoError(t, errors.Join(err, zip.Close()))
	return out.Bytes()
}

func pack(t require.TestingT, files ...file) []byte { return zipped(t, tarOf(t, files...)) }

func unpack(t require.TestingT, archive []byte) (files []file) {
	zip, err := gzip.NewReader(bytes.NewReader(archive))
	require.NoError(t, err)
	for r := tar.NewReader(zip); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		data, err := io.ReadAll(r)
		require.NoError(t, err)
		files = append(files, file{h.Name, string(data)})
	}
}

func headerOf(count int, size int64) file {
	return file{"davit-backup", fmt.Sprintf(`{"format":1,"count":%d,"size":%d}`, count, size)}
}

// laughs returns a few lines that aliases expand to a trillion values.
func laughs() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	return text
}

// repeating returns a short object that aliases expand to about that many MiB.
func repeating(name string, mib int) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\na: &a %s\nb: [%s]\n", name, strings.Repeat("x", 16<<10), strings.Repeat("*a, ", 64*mib))
}

// nested returns an object in JSON with that many levels of mappings, the deepest of which has those members.
func nested(levels int, deepest string) string {
	return `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"spec":` + strings.Repeat(`{"a":`, levels-2) +
		"{" + deepest + strings.Repeat("}", levels)
}

func TestDeepObjectsSurviveAnExport(t *testing.T) {
	t.Parallel()
	list := `"list":[0` + strings.Repeat(",0", 15_000) + "]"
	for _, levels := range []int{190, 9_000} {
		first, second := offline(t, storage.Memory(), "first"), offline(t, storage.Memory(), "second")
		_, err := first.Import(t.Context(), bytes.NewReader(pack(t, headerOf(1, 1<<20), file{"objects/a.yaml", nested(levels, list)})))
		require.NoError(t, err)
		var archive bytes.Buffer
		require.NoError(t, first.Export(t.Context(), &archive))
		_, err = second.Import(t.Context(), &archive)
		require.NoError(t, err)
		require.True(t, reflect.DeepEqual(contents(t, first), contents(t, second)))
	}
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// anyText favours what YAML is known to misread.
func anyText(r *rand.Rand) string {
	if r.IntN(2) == 0 {
		return oneOf(r, "", "no", "y", "~", "null", "=", "<<", "0644", "1.10", "1e3", "0x1F", "1_000", "12:30", "2001-01-01", "a\n---\nb",
			" a\n", "a\r\n", "\ta", "# a", "a: b", "&a", "*a", "!a", "\u0085", "\u2028", "\ufeff", "\x7f", "\x00", strings.Repeat("long key ", 130))
	}
	text := make([]rune, r.IntN(12))
	for i := range text {
		text[i] = r.Int32N(oneOf[rune](r, '@', unicode.MaxASCII, unicode.MaxLatin1, 0xFFFF, unicode.MaxRune) + 1)
	}
	return string(text)
}

func anyValue(r *rand.Rand, depth int) any {
	list, mapping := []any{}, map[string]any{}
	switch shape := r.IntN(3); {
	case depth == 0 || shape == 0:
		return oneOf[any](r, anyText(r), anyText(r), int64(r.Uint64())>>r.IntN(64), r.IntN(2) == 0, nil, oneOf(r, 0.5, -1e-7, 1.5e300))
	case shape == 1:
		for range r.IntN(4) {
			list = append(list, anyValue(r, depth-1))
		}
		return list
	}
	for range r.IntN(4) {
		mapping[anyText(r)] = anyValue(r, depth-1)
	}
	return mapping
}

func TestExportThenImportGivesTheSameObjects(t *testing.T) {
	t.Parallel()
	store := storage.Memory()
	first, second := offline(t, store, "first"), offline(t, store, "second")
	names := []string{"a", "A", "system:a", "a b", "a+b", "..a", "ü", strings.Repeat("n", 250), strings.Repeat("n", 251)}
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		var want []map[string]any
		files := []file{{}}
		for i, n := range r.Perm(len(names))[:1+r.IntN(5)] {
			data, err := json.Marshal(map[string]any{
				"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": names[n]}, "spec": anyValue(r, 3),
			})
			require.NoError(t, err)
			want = append(want, nil)
			require.NoError(t, kjson.Unmarshal(data, &want[i]))
			files = append(files, file{fmt.Sprintf("objects/%d.yaml", i), string(data)})
		}
		files[0] = headerOf(len(want), 1<<20)
		_, err := first.Import(t.Context(), bytes.NewReader(pack(t, files...)), backup.WithExisting(backup.Replace))
		require.NoError(t, err, "seed %d", seed)

		var archive bytes.Buffer
		require.NoError(t, first.Export(t.Context(), &archive))
		paths := map[string]bool{}
		for i, f := range unpack(t, archive.Bytes())[1:] {
			var raw json.RawMessage
			var read map[string]any
			require.NoError(t, kyaml.NewYAMLOrJSONDecoder(strings.NewReader(f.data), 4096).Decode(&raw), "seed %d", seed)
			require.NoError(t, kjson.Unmarshal(raw, &read))
			require.Equal(t, want[i], read, "seed %d, as kubectl reads it", seed)
			paths[strings.ToLower(f.name)] = true
		}
		require.Len(t, paths, len(want), "no file takes another's place")

		_, err = second.Import(t.Context(), &archive, backup.WithExisting(backup.Replace))
		require.NoError(t, err, "seed %d", seed)
		var got []map[string]any
		for obj, err := range second.Objects(t.Context()) {
			require.NoError(t, err)
			got = append(got, obj.Object)
		}
		require.Equal(t, want, got, "seed %d", seed)
	}
}

func TestImportRefusesABadArchiveAndKeepsTheOldBackup(t *testing.T) {
	t.Parallel()
	object := file{"objects/a.yaml", configMap("a", "1")}
	good := pack(t, headerOf(1, 100), object)
	flipped := bytes.Clone(good)
	flipped[len(flipped)-6]++ // gzip's own checksum
	withRelease := func(parts int) file {
		return file{"davit-backup", fmt.Sprintf(`{"format":1,"size":100,"releases":[{"namespace":"a","name":"b","parts":%d}]}`, parts)}
	}
	b := offline(t, storage.Memory(), "nightly")
	_, err := b.Import(t.Context(), bytes.NewReader(good))
	require.NoError(t, err)
	for _, c := range []struct {
		want    string
		archive []byte
	}{
		{"not a whole tar.gz", []byte("plain text")},
		{"not a whole tar.gz", good[:len(good)-10]},
		{"not a whole tar.gz", flipped},
		{"not a davit backup", pack(t)},
		{"not a davit backup", pack(t, object, headerOf(1, 100))},
		{"lacks 1 of the objects", pack(t, headerOf(2, 100), object)},
		{"more than the 0 objects", pack(t, headerOf(0, 100), object)},
		{"in the archive twice", pack(t, headerOf(2, 100), object, object)},
		{"does not belong", pack(t, headerOf(1, 100), file{"../a.yaml", object.data})},
		{"valid apiVersion, kind and name", pack(t, headerOf(1, 100), file{object.name, configMap("../a", "")})},
		{"a.yaml:2", pack(t, headerOf(1, 100), file{object.name, "a: b\n\tc: d"})},
		{"limit of 250000 objects", pack(t, headerOf(250_001, 100))},
		{"limit of 4 GiB", pack(t, headerOf(1, 4<<30+1))},
		{"limit of 8 MiB", pack(t, headerOf(1, 1<<30), file{object.name, strings.Repeat(" ", 8<<20+1)})},
		{"far more than the objects", zipped(t, append(tarOf(t, headerOf(1, 100), object), make([]byte, 4<<20)...))},
		{"alias", pack(t, headerOf(1, 100), file{object.name, laughs()})},
		{"far more than the objects", zipped(t, append(tarOf(t, headerOf(1, 4<<30), object), make([]byte, 4<<20)...))},
		{"far more than the objects", pack(t, headerOf(1, 4<<30), file{object.name, object.data + strings.Repeat(" ", 4<<20)})},
		{"more than the size in its header", pack(t, headerOf(2, 100), file{"objects/b.yaml", repeating("b", 5)}, file{object.name, repeating("a", 5)})},
		{"with its aliases expanded", pack(t, headerOf(1, 100), file{object.name, repeating("a", 9)})},
		{"nesting is over the limit", pack(t, headerOf(1, 100), file{object.name, nested(10_001, "")})},
		{"is invalid", pack(t, withRelease(1<<40))},
		{"2 of the records", pack(t, withRelease(2))},
		{"history cannot be decoded", pack(t, withRelease(2), file{"records/a/b/0", "{}"}, file{"records/a/b/1", "{}"})},
	} {
		_, err := b.Import(t.Context(), bytes.NewReader(c.archive), backup.WithExisting(backup.Replace))
		assert.ErrorIs(t, err, release.ErrInvalid, c.want)
		assert.ErrorContains(t, err, c.want)
	}
	_, err = b.Import(t.Context(), bytes.NewReader(pack(t, file{"davit-backup", `{"format":2,"count":"many"}`})), backup.WithExisting(backup.Replace))
	assert.ErrorIs(t, err, release.ErrNewerFormat)
	assert.Contains(t, contents(t, b), "ConfigMap/a")
}

// FuzzImport is given the tar without its gzip, whose checksum would turn nearly every input away.
func FuzzImport(f *testing.F) {
	f.Add(tarOf(f, headerOf(1, 100), file{"objects/a.yaml", configMap("a", "1")}))
	f.Add(tarOf(f, unpack(f, goldenArchive(f))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		b := offline(t, storage.Memory(), "fuzzed")
		info, err := b.Import(t.Context(), bytes.NewReader(zipped(t, data)))
		if err != nil {
			require.True(t, errors.Is(err, release.ErrInvalid) || errors.Is(err, release.ErrNewerFormat), err)
			return
		}
		_, err = b.Verify(t.Context())
		require.NoError(t, err)
		var archive bytes.Buffer
		require.NoError(t, b.Export(t.Context(), &archive))
		again, err := b.Import(t.Context(), &archive, backup.WithExisting(backup.Replace))
		require.NoError(t, err)
		require.Equal(t, info.Objects, again.Objects)
	})
}
