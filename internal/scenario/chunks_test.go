package scenario

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

func TestFiftyMegabytesOfSecrets(t *testing.T) {
	w := beginOn(t, env.Get(t), davit.WithMaxHistory(2), davit.WithTimeout(5*time.Minute), davit.WithLockTTL(time.Minute), davit.WithConcurrency(4))
	megabytes := 50
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		megabytes = 10 // the race detector takes minutes over fifty, and ten are enough chunks to be in flight together
	}
	secrets := func(seed byte) (manifest.Source, []byte) {
		var objects []runtime.Object
		var data []byte
		for i := range megabytes {
			data = make([]byte, 1_000_000)
			// Only the last fifth differ between versions, which spares the server and changes nothing for the records.
			_, _ = rand.NewChaCha8([32]byte{byte(i), seed * byte(i*5/(4*megabytes))}).Read(data)
			objects = append(objects, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}, Data: map[string][]byte{"blob": data}})
		}
		return manifest.Objects(objects...), data
	}
	last := func() []byte {
		s, err := w.cluster.Typed.CoreV1().Secrets(w.key.Namespace).Get(t.Context(), fmt.Sprint("s", megabytes-1), metav1.GetOptions{})
		require.NoError(t, err)
		return s.Data["blob"]
	}
	first, firstData := secrets(1)
	second, secondData := secrets(2)
	w.must(w.install(first))
	w.crash(6, func(w *world) (*release.Result, error) { return w.upgrade(second) }) // amid its chunks
	abandoned := len(w.records())
	w.must(w.install(first))
	assert.Less(t, len(w.records()), abandoned)
	w.must(w.upgrade(second))
	assert.True(t, string(secondData) == string(last()))
	w.must(w.rollback(rollback.Previous))
	assert.True(t, string(firstData) == string(last()))
	w.tidy()
	w.must(w.uninstall())
	assert.Empty(t, w.records())
}

func TestDamagedChunks(t *testing.T) {
	w := begin(t)
	for v := 1; v <= 3; v++ {
		w.must(w.upgrade(w.edition(v), upgrade.WithInstall(true)))
	}
	h, _, err := w.head()
	require.NoError(t, err)
	w.remove("secret/" + w.chunkSecret(h.State.Revisions[0].Contents, 0))
	w.corrupt(h.State.Revisions[2].Contents)

	for _, revision := range []int{1, 3} {
		_, err := w.client.Get(t.Context(), w.key, revision)
		require.ErrorIs(t, err, release.ErrDamaged)
		assert.ErrorContains(t, err, fmt.Sprint("revision ", revision))
	}
	assert.ErrorContains(t, w.fails(w.rollback(1)), "revision 1")
	w.must(w.rollback(2))
	assert.Equal(t, []string{"common=2", "frozen=2", "only2=x"}, w.configs())

	h, _, err = w.head()
	require.NoError(t, err)
	w.corrupt(h.State.Inventory)
	res := w.must(w.upgrade(w.edition(3)))
	assert.Contains(t, res.Plan.Warnings[0], "rebuilt")
	assert.Equal(t, []string{"common=3", "frozen=3", "only3=x"}, w.configs())

	h, _, err = w.head()
	require.NoError(t, err)
	w.corrupt(h.State.Revisions[len(h.State.Revisions)-1].Contents)
	w.must(w.uninstall())
	w.holds(0)
}

func (w *world) corrupt(b blob) {
	driver := storage.Secrets(w.cluster.Typed)
	entry, err := driver.Get(w.Context(), storage.Key{Namespace: w.key.Namespace, Bucket: "release." + w.key.Name, Name: b.Chunks[0].Name})
	require.NoError(w, err)
	entry.Data[len(entry.Data)/2]++
	_, err = driver.Put(w.Context(), entry)
	require.NoError(w, err)
}
