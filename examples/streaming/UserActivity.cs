// Count interactions per user. Input lines are `user<TAB>anything`. Run with `map` or `reduce`.
using System;
using System.IO;
using System.Text;

static class UserActivity
{
    static void Main(string[] args)
    {
        var bytes = Encoding.GetEncoding("iso-8859-1"); // passes any byte through unchanged
        var input = new StreamReader(Console.OpenStandardInput(), bytes, false);
        using (var output = new StreamWriter(Console.OpenStandardOutput(), bytes))
        {
            if (args[0] == "map") Map(input, output);
            else Reduce(input, output);
        }
    }

    static void Map(TextReader input, TextWriter output)
    {
        int reducers = int.Parse(Environment.GetEnvironmentVariable("REDUCERS"));
        for (string line; (line = input.ReadLine()) != null;)
        {
            string user = line.Split('\t')[0];
            uint hash = 0; // not GetHashCode(), which may differ between processes
            foreach (char letter in user) hash = unchecked(hash * 31 + letter);
            if (user != "") output.Write("{0}\t{1}\n", hash % reducers, user);
        }
    }

    static void Reduce(TextReader input, TextWriter output)
    {
        for (string line = input.ReadLine(); line != null;)
        {
            string user = line;
            long count = 0;
            for (; line == user; line = input.ReadLine()) count++;
            output.Write("{0}\t{1}\n", user, count);
        }
    }
}
