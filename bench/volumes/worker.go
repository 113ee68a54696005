package main

import (
	"context"
	"fmt"
	"runtime/metrics"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/backup/volume"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// work is one step of davit's, in a process of its own. It prints the most bytes that its heap held.
func work(ctx context.Context, verb, name, namespace, folder, image string) error {
	done := make(chan error, 1)
	go func() {
		done <- func() error {
			cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
			if err != nil {
				return err
			}
			client, err := davit.New(cfg, davit.WithTimeout(time.Hour))
			if err != nil {
				return err
			}
			b := backup.New(client, release.Key{Namespace: "vault", Name: name},
				backup.WithStorage(storage.Dir(folder)), volume.WithData(volume.Live), volume.WithHelperImage(image))
			if verb == "save" {
				_, err = b.Save(ctx, backup.Kinds(namespace, "", "pvc"))
			} else {
				_, err = b.Restore(ctx)
			}
			return err
		}()
	}()
	heap, peak := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}, uint64(0)
	for tick := time.Tick(5 * time.Millisecond); ; {
		select {
		case err := <-done:
			fmt.Println(peak)
			return err
		case <-tick:
			metrics.Read(heap)
			peak = max(peak, heap[0].Value.Uint64())
		}
	}
}
