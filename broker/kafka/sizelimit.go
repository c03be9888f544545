package kafka

import "context"

// MaxMessageBytes returns the size up to which a topic takes a record batch without
// compression. That is 0 if this client may not read the topic's settings.
func (b *Broker) MaxMessageBytes(ctx context.Context, topic string) (limit int, err error) {
	err = briefly(ctx, func(ctx context.Context) error {
		if err := b.find(ctx, topic); err != nil {
			return err
		}
		settings, err := b.readSettings(ctx, []string{topic})
		limit = int(min(settings[topic].number(maxMessageBytes, 0), int64(b.cfg.MaxBatchBytes)))
		return err
	})
	return limit, err
}
