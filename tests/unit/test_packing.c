/* The code for the numbers in a run of messages. */
#include "support.h"

#include "store/packing.h"

#define COUNT 5000

/* Calm stretches of every width, with leaps to the ends of the range. */
static uint64_t next_value(uint64_t *seed, size_t index, uint64_t last)
{
    if (random_chance(seed, 2))
        return last + (UINT64_C(1) << 63) - (uint64_t)random_below(seed, 3);
    return last + (uint64_t)random_wide(seed, (int)(index / 80 + 1)) * (index % 2 ? 1 : UINT64_MAX);
}

TEST(any_series_comes_back)
{
    struct packer packer = {0};
    struct forecast put = {0}, got = {0};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++)
        pack(&packer, &put, next_value(&seed, i, put.last));
    pack_finish(&packer);

    struct unpacker unpacker = {.bytes = packer.bytes.data, .size = packer.bytes.size};
    seed = 1;
    for (size_t i = 0; i < COUNT; i++) {
        uint64_t value = next_value(&seed, i, got.last);
        assert_int_equal(unpack(&unpacker, &got), value);
    }
    assert_false(unpacker.failed);
    unpack(&unpacker, &got);
    assert_true(unpacker.failed);
    buffer_free(&packer.bytes);
}

TEST(the_bits_are_as_the_format_says)
{
    struct packer packer = {0};
    struct forecast forecast = {0};
    /* Differences of 0, 100 and -1, at orders 0, 0 and 2: 1, 000000011001001, 101. */
    pack(&packer, &forecast, 0);
    pack(&packer, &forecast, 100);
    pack(&packer, &forecast, 99);
    pack_finish(&packer);
    assert_int_equal(packer.bytes.size, 10);
    assert_memory_equal(packer.bytes.data, ((uint8_t[10]){0x80, 0xc9, 0xa0}), 10);
    buffer_free(&packer.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_series_comes_back),
        cmocka_unit_test(the_bits_are_as_the_format_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
