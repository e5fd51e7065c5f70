// Reads a topic with librdkafka as fast as it can, discards the records, and prints the seconds that it took.
// The clock starts at the first records, so its start-up does not count against it.
// Usage: discard SERVERS TOPIC PARTITIONS RECORDS
//
// It links the library of the confluent-kafka wheel, which ships no header.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CONSUMER = 1, BEGINNING = -2, BATCH = 1000, PATIENCE_MS = 1000, SILENCES_MAX = 30 };

struct message {
    int error;
};

void *rd_kafka_conf_new(void);
int rd_kafka_conf_set(void *conf, const char *name, const char *value, char *cause, size_t room);
void *rd_kafka_new(int type, void *conf, char *cause, size_t room);
void *rd_kafka_topic_new(void *client, const char *name, void *conf);
void *rd_kafka_queue_new(void *client);
int rd_kafka_consume_start_queue(void *topic, int32_t partition, int64_t offset, void *queue);
ssize_t rd_kafka_consume_batch_queue(void *queue, int timeout_ms, struct message **messages, size_t room);
void rd_kafka_message_destroy(struct message *message);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    if (count != 5) return 2;
    const char *settings[][2] = {
        {"bootstrap.servers", arguments[1]},
        {"enable.metrics.push", "false"},
        {"auto.commit.enable", "false"},
        {"log_level", "3"},
        // With the default, a full queue stops fetching for a second.
        {"fetch.queue.backoff.ms", "5"},
    };
    char cause[256];
    double began = 0;
    void *conf = rd_kafka_conf_new();
    for (size_t index = 0; index < sizeof settings / sizeof *settings; index++) {
        if (rd_kafka_conf_set(conf, settings[index][0], settings[index][1], cause, sizeof cause)) return 1;
    }
    void *client = rd_kafka_new(CONSUMER, conf, cause, sizeof cause);
    void *topic = rd_kafka_topic_new(client, arguments[2], NULL), *queue = rd_kafka_queue_new(client);
    for (int partition = 0; partition < atoi(arguments[3]); partition++) {
        if (rd_kafka_consume_start_queue(topic, partition, BEGINNING, queue)) return 1;
    }
    struct message *messages[BATCH];
    for (long left = atol(arguments[4]), silences = 0; left > 0;) {
        ssize_t taken = rd_kafka_consume_batch_queue(queue, PATIENCE_MS, messages, left < BATCH ? left : BATCH);
        if (taken <= 0 && ++silences > SILENCES_MAX) return 1;
        if (taken > 0 && began == 0) began = now();
        for (ssize_t index = 0; index < taken; index++, left--) {
            if (messages[index]->error) return 1;
            rd_kafka_message_destroy(messages[index]);
        }
    }
    printf("%f\n", now() - began);
    return 0;
}
