package backup_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
)

func TestPanicDuringASaveReachesTheCaller(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("a", "1"), configMap("b", "1"), deployment("web", ""))
	assert.Panics(t, func() {
		_, _ = s.backup().Save(t.Context(), backup.Release(s.key()), davit.WithEvents(func(e release.Event) {
			if e.Type == release.EventObject {
				panic(assert.AnError)
			}
		}))
	})
	assert.Equal(t, 3, s.save(backup.Release(s.key()), davit.WithLockTimeout(0)).Objects, "the lock is free")
}
