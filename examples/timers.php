<?php
// php timers.php                      schedules two timers, and cancels one
// php -S 127.0.0.1:8000 timers.php    receives the other

function betimes(string $path, array $body): array {
    $answer = file_get_contents(getenv('BETIMES_URL') . $path, context: stream_context_create(['http' => [
        'method' => 'POST',
        'header' => ['Content-Type: application/json', 'Authorization: Bearer ' . getenv('BETIMES_TOKEN')],
        'content' => json_encode($body),
        'ignore_errors' => true,
    ]]));
    $json = json_decode($answer, true, flags: JSON_THROW_ON_ERROR);
    return isset($json['detail']) ? throw new RuntimeException($json['detail']) : $json;
}

function is_from_betimes(string $body): bool {
    $id = $_SERVER['HTTP_WEBHOOK_ID'] ?? '';
    $time = $_SERVER['HTTP_WEBHOOK_TIMESTAMP'] ?? '';
    $key = base64_decode(substr(getenv('SECRET'), strlen('whsec_'))) ?: throw new RuntimeException('set SECRET');
    $expected = 'v1,' . base64_encode(hash_hmac('sha256', "$id.$time.$body", $key, true));
    $signatures = explode(' ', $_SERVER['HTTP_WEBHOOK_SIGNATURE'] ?? '');
    return abs(time() - (int) $time) < 300 && array_filter($signatures, fn ($s) => hash_equals($expected, $s));
}

if (PHP_SAPI === 'cli') {
    foreach (['farm', 'mill'] as $house) {
        betimes('/v1/jobs', ['task' => 'build', 'delay' => 2, 'key' => "v7:$house", 'payload' => ['house' => $house]]);
    }
    echo betimes('/v1/jobs/cancel', ['key' => 'v7:mill'])['remaining'], " s were left\n";
} elseif (is_from_betimes($body = file_get_contents('php://input'))) {
    error_log('finished the ' . json_decode($body)->data->house);
} else {
    http_response_code(401);
}
